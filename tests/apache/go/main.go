// Command interop sends and consumes with Apache's Go client.
//
// Usage: interop NAMESRV TOPIC COUNT
//
// It sends one message in each mode, with the mode as its body, one that is compressed, and a batch of two. Then it
// consumes COUNT messages of the topic and prints each. It signs with ACCESS_KEY, SECRET_KEY and SECURITY_TOKEN, if set.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const patience = time.Minute

var credentials = primitive.Credentials{
	AccessKey:     os.Getenv("ACCESS_KEY"),
	SecretKey:     os.Getenv("SECRET_KEY"),
	SecurityToken: os.Getenv("SECURITY_TOKEN"),
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: interop NAMESRV TOPIC COUNT")
	}
	resolver, topic := primitive.NewPassthroughResolver(strings.Split(os.Args[1], ";")), os.Args[2]
	count, err := strconv.Atoi(os.Args[3])
	check(err)
	rlog.SetLogLevel("error")
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()

	send(ctx, resolver, topic)
	consume(ctx, resolver, topic, count)
}

func send(ctx context.Context, resolver primitive.NsResolver, topic string) {
	message := func(body string) *primitive.Message {
		message := primitive.NewMessage(topic, []byte(body)).WithTag("tag").WithKeys([]string{"key"})
		message.WithProperty("colour", "红")
		return message
	}
	sender, err := rocketmq.NewProducer(
		producer.WithNsResolver(resolver),
		producer.WithCredentials(credentials),
		producer.WithGroupName(topic),
		producer.WithInstanceName(topic+"-producer"),
		producer.WithSendMsgTimeout(patience),
		producer.WithRetry(0),
	)
	check(err)
	check(sender.Start())

	checkSent(sender.SendSync(ctx, message("sync")))
	checkSent(sender.SendSync(ctx, message(strings.Repeat("compressed", 1000))))
	checkSent(sender.SendSync(ctx, message("batch 1"), message("batch 2")))
	check(sender.SendOneWay(ctx, message("oneway")))
	answered := make(chan struct{})
	check(sender.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, err error) {
		checkSent(result, err)
		close(answered)
	}, message("async")))
	receive(ctx, answered)
	check(sender.Shutdown())
}

func consume(ctx context.Context, resolver primitive.NsResolver, topic string, count int) {
	receiver, err := rocketmq.NewPushConsumer(
		consumer.WithNsResolver(resolver),
		consumer.WithCredentials(credentials),
		consumer.WithGroupName(topic),
		consumer.WithInstance(topic+"-consumer"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	)
	check(err)
	inbox := make(chan *primitive.MessageExt, count)
	check(receiver.Subscribe(topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "tag"},
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			for _, message := range messages {
				inbox <- message
			}
			return consumer.ConsumeSuccess, nil
		}))
	check(receiver.Start())
	for range count {
		message := receive(ctx, inbox)
		keys := strings.TrimSpace(message.GetKeys())
		fmt.Printf("consumed %s|%s|%s|%s\n", message.GetTags(), keys, message.GetProperty("colour"), message.Body)
	}
	check(receiver.Shutdown())
}

func receive[T any](ctx context.Context, channel <-chan T) (value T) {
	select {
	case value = <-channel:
	case <-ctx.Done():
		check(ctx.Err())
	}
	return value
}

func checkSent(result *primitive.SendResult, err error) {
	check(err)
	if result.Status != primitive.SendOK {
		log.Panicf("not stored: %v", result)
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

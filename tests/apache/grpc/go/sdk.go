package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

const (
	patience = 90 * time.Second
	// Longer than any check, so that no message comes again unless the check asks for that.
	invisible = 10 * time.Minute
	// The SDK's default is no wait, which Apache's proxy refuses. This is the least that it takes.
	wait = 5 * time.Second
)

var ctx = context.Background()

// sdk makes the clients of one check. Its group has the name of its topic.
type sdk struct {
	endpoint, topic string
}

func (s sdk) config(group string) *rmq.Config {
	keys := &credentials.SessionCredentials{AccessKey: os.Getenv("ACCESS_KEY"), AccessSecret: os.Getenv("SECRET_KEY")}
	return &rmq.Config{Endpoint: s.endpoint, ConsumerGroup: group, Credentials: keys}
}

func (s sdk) message(body string) *rmq.Message {
	return &rmq.Message{Topic: s.topic, Body: []byte(body)}
}

func (s sdk) producer(options ...rmq.ProducerOption) rmq.Producer {
	producer := must(rmq.NewProducer(s.config(""), append(options, rmq.WithTopics(s.topic))...))
	check(producer.Start())
	return producer
}

func (s sdk) transactionProducer(decide func(*rmq.MessageView) rmq.TransactionResolution) rmq.Producer {
	return s.producer(rmq.WithTransactionChecker(&rmq.TransactionChecker{Check: decide}))
}

func (s sdk) consumer() rmq.SimpleConsumer {
	return s.consumerOf(s.topic, s.topic)
}

func (s sdk) deadLetterConsumer() rmq.SimpleConsumer {
	return s.consumerOf(s.topic+"-reader", "%DLQ%"+s.topic)
}

func (s sdk) consumerOf(group, topic string) rmq.SimpleConsumer {
	subscription := rmq.WithSimpleSubscriptionExpressions(map[string]*rmq.FilterExpression{topic: rmq.SUB_ALL})
	consumer := must(rmq.NewSimpleConsumer(s.config(group), subscription, rmq.WithSimpleAwaitDuration(wait)))
	check(consumer.Start())
	return consumer
}

type delivery struct {
	body    string
	attempt int32
}

// listen starts a push consumer, and returns its deliveries.
func (s sdk) listen(succeeds func(delivery) bool) <-chan delivery {
	deliveries := make(chan delivery, 100)
	consume := func(message *rmq.MessageView) rmq.ConsumerResult {
		it := delivery{text(message), message.GetDeliveryAttempt()}
		deliveries <- it
		if succeeds(it) {
			return rmq.SUCCESS
		}
		return rmq.FAILURE
	}
	consumer := must(rmq.NewPushConsumer(
		s.config(s.topic),
		rmq.WithPushSubscriptionExpressions(map[string]*rmq.FilterExpression{s.topic: rmq.SUB_ALL}),
		rmq.WithPushMessageListener(&rmq.FuncMessageListener{Consume: consume}),
		rmq.WithPushAwaitDuration(wait),
	))
	check(consumer.Start())
	return deliveries
}

func text(message *rmq.MessageView) string {
	return string(message.GetBody())
}

func send(producer rmq.Producer, message *rmq.Message) *rmq.SendReceipt {
	return must(producer.Send(ctx, message))[0]
}

// receive gives no messages where the SDK gives an error for that.
func receive(consumer rmq.SimpleConsumer) []*rmq.MessageView {
	messages, err := consumer.Receive(ctx, 16, invisible)
	if status, isStatus := rmq.AsErrRpcStatus(err); isStatus && status.Code == int32(v2.Code_MESSAGE_NOT_FOUND) {
		return nil
	}
	return must(messages, err)
}

// await receives until at least one message has come.
func await(consumer rmq.SimpleConsumer) []*rmq.MessageView {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if messages := receive(consumer); len(messages) > 0 {
			return messages
		}
	}
	panic(fmt.Sprintf("no message came in %v", patience))
}

// take receives and acknowledges until that many messages have come.
func take(consumer rmq.SimpleConsumer, count int) (taken []*rmq.MessageView) {
	for len(taken) < count {
		for _, message := range await(consumer) {
			check(consumer.Ack(ctx, message))
			taken = append(taken, message)
		}
	}
	return taken
}

// expectOnly checks that this body comes, and then no other.
func expectOnly(consumer rmq.SimpleConsumer, body string) {
	var bodies []string
	for _, message := range slices.Concat(take(consumer, 1), receive(consumer)) {
		bodies = append(bodies, text(message))
	}
	equal("the bodies", []string{body}, bodies)
}

func collect[T any](channel <-chan T, count int) (values []T) {
	for timeout := time.After(patience); len(values) < count; {
		select {
		case value := <-channel:
			values = append(values, value)
		case <-timeout:
			panic(fmt.Sprintf("waited %v for %d values; got %v", patience, count, values))
		}
	}
	return values
}

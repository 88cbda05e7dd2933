package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
)

var checks = map[string]func(sdk){
	"normal":              normal,
	"simple_retry":        simpleRetry,
	"delay":               delay,
	"delay_recall":        delayRecall,
	"transaction":         transaction,
	"transaction_orphans": transactionOrphans,
	"fifo":                fifo,
	"push_dead_letter":    pushDeadLetter,
	"fifo_dead_letter":    fifoDeadLetter,
}

func normal(s sdk) {
	producer, consumer := s.producer(), s.consumer()
	sent := s.message("火箭 🚀")
	sent.SetTag("étiquette")
	sent.SetKeys("a", "键")
	sent.AddProperty("颜色", "红")
	id := send(producer, sent).MessageID

	message := take(consumer, 1)[0]
	equal("the id", id, message.GetMessageId())
	equal("the topic", s.topic, message.GetTopic())
	equal("the body", "火箭 🚀", text(message))
	equal("the tag", "étiquette", *message.GetTag())
	equal("the keys", []string{"a", "键"}, message.GetKeys())
	equal("the property", "红", message.GetProperties()["颜色"])
	equal("the attempt", 1, message.GetDeliveryAttempt())
	check(producer.GracefulStop())
	check(consumer.GracefulStop())
}

func simpleRetry(s sdk) {
	consumer := s.consumer()
	id := send(s.producer(), s.message("twice")).MessageID
	check(consumer.ChangeInvisibleDuration(await(consumer)[0], time.Second))
	again := take(consumer, 1)[0]
	equal("the id", id, again.GetMessageId())
	equal("the attempt", 2, again.GetDeliveryAttempt())
}

func delayed(s sdk, body string, due time.Time) *rmq.Message {
	message := s.message(body)
	message.SetDelayTimestamp(due)
	return message
}

func delay(s sdk) {
	producer, consumer := s.producer(), s.consumer()
	due := time.Now().Add(4 * time.Second).Truncate(time.Second)
	send(producer, delayed(s, "later", due))
	message := take(consumer, 1)[0]
	// Apache's timers go by whole seconds, and can be that early.
	equal("whether it is early", false, time.Until(due) > time.Second)
	equal("the delivery time", due.UnixMilli(), message.GetDeliveryTimestamp().UnixMilli())
}

func delayRecall(s sdk) {
	producer, consumer := s.producer(), s.consumer()
	due := time.Now().Add(10 * time.Second)
	receipt := send(producer, delayed(s, "recalled", due))
	equal("the id", receipt.MessageID, must(producer.Recall(ctx, s.topic, receipt.RecallHandle)))
	send(producer, delayed(s, "kept", due))
	expectOnly(consumer, "kept")
}

func begin(s sdk, producer rmq.Producer, body string) rmq.Transaction {
	transaction := producer.BeginTransaction()
	must(producer.SendWithTransaction(ctx, s.message(body), transaction))
	return transaction
}

func transaction(s sdk) {
	producer := s.transactionProducer(func(*rmq.MessageView) rmq.TransactionResolution { return rmq.UNKNOWN })
	begin(s, producer, "open")
	check(begin(s, producer, "rolled back").RollBack())
	check(begin(s, producer, "committed").Commit())
	expectOnly(s.consumer(), "committed")
}

func transactionOrphans(s sdk) {
	asked := make(chan string, 100)
	producer := s.transactionProducer(func(message *rmq.MessageView) rmq.TransactionResolution {
		asked <- text(message)
		if text(message) == "commit" {
			return rmq.COMMIT
		}
		return rmq.ROLLBACK
	})
	begin(s, producer, "roll back")
	equal("the check-back", []string{"roll back"}, collect(asked, 1))
	begin(s, producer, "commit")
	expectOnly(s.consumer(), "commit")
}

func fifo(s sdk) {
	deliveries, producer := s.listen(func(delivery) bool { return true }), s.producer()
	sent, received := map[string][]string{}, map[string][]string{}
	for number := range 30 {
		group := fmt.Sprint("order-", number%3)
		message := s.message(fmt.Sprint(group, ": step ", number))
		message.SetMessageGroup(group)
		send(producer, message)
		sent[group] = append(sent[group], string(message.Body))
	}
	for _, it := range collect(deliveries, 30) {
		group, _, _ := strings.Cut(it.body, ":")
		received[group] = append(received[group], it.body)
	}
	equal("each group's bodies", sent, received)
}

// failSome has a push consumer fail as each body says. The order is not checked: even in an orderly group, the SDK goes
// on to the next message that it holds while a failed one waits for its retry.
func failSome(s sdk, prepare func(*rmq.Message)) {
	channel := s.listen(func(it delivery) bool { return it.body != "poison" && it != delivery{"fails once", 1} })
	producer := s.producer()
	for _, body := range []string{"fails once", "poison", "fine"} {
		message := s.message(body)
		prepare(message)
		send(producer, message)
	}
	expectOnly(s.deadLetterConsumer(), "poison")
	deliveries := collect(channel, 5)
	slices.SortStableFunc(deliveries, func(a, b delivery) int { return cmp.Compare(a.body, b.body) })
	expected := []delivery{{"fails once", 1}, {"fails once", 2}, {"fine", 1}, {"poison", 1}, {"poison", 2}}
	equal("the deliveries", expected, deliveries)
}

func pushDeadLetter(s sdk) {
	failSome(s, func(*rmq.Message) {})
}

func fifoDeadLetter(s sdk) {
	failSome(s, func(message *rmq.Message) { message.SetMessageGroup("order") })
}

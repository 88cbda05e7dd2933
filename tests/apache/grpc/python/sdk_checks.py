"""Checks on Apache's gRPC SDK for Python. With the variable TLS it uses that, and otherwise the SDK's default."""

import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.util import Misc

from checking import ON_PROXY, equal, eventually, run, say

# Longer than any check, so that no message comes again unless the check asks for that.
INVISIBLE_SECONDS = 600
TLS = "TLS" in os.environ


class Listener(MessageListener):
    """Notes each delivery. `succeeds` gets its body, and how often that has come."""

    def __init__(self, succeeds: Callable[[str, int], bool]) -> None:
        self.succeeds = succeeds
        self.deliveries: list[tuple[str, int]] = []
        self.groups: dict[str, list[str]] = {}

    def consume(self, message: Message) -> ConsumeResult:
        self.deliveries.append((text(message), message.delivery_attempt))
        self.groups.setdefault(message.message_group, []).append(text(message))
        count = [body for body, _ in self.deliveries].count(text(message))
        return ConsumeResult.SUCCESS if self.succeeds(text(message), count) else ConsumeResult.FAILURE

    def await_deliveries(self, count: int) -> None:
        eventually(lambda: f"{count} deliveries; got {self.deliveries}", lambda: len(self.deliveries) >= count)

    def await_bodies(self, bodies: list[str]) -> None:
        eventually(lambda: f"{bodies}; got {self.deliveries}", lambda: set(bodies) <= dict(self.deliveries).keys())


class Checker(TransactionChecker):
    def __init__(self, decides: bool) -> None:
        self.decides = decides
        self.asked: dict[str, tuple[str, str]] = {}

    def check(self, message: Message) -> TransactionResolution:
        self.asked[text(message)] = (message.topic, message.message_id)
        return TransactionResolution.Value(text(message) if self.decides else "TRANSACTION_RESOLUTION_UNSPECIFIED")


class Sdk(ExitStack):
    """Makes the clients of one check, and shuts them down. Its group has the name of its topic."""

    def __init__(self, endpoint: str, topic: str) -> None:
        super().__init__()
        self.endpoint = endpoint
        self.topic = topic
        self.credentials = Credentials(os.environ.get("ACCESS_KEY"), os.environ.get("SECRET_KEY"))

    def message(self, body: str | bytes, **fields: object) -> Message:
        message = Message()
        message.topic = self.topic
        message.body = body.encode() if isinstance(body, str) else body
        for name, value in fields.items():
            setattr(message, name, value)
        return message

    def producer(self, checker: Checker | None = None) -> Producer:
        return self.start(Producer(self.configuration(), [self.topic], checker, tls_enable=TLS))

    def consumer(self, expression: FilterExpression | None = None) -> SimpleConsumer:
        subscription = {self.topic: expression or FilterExpression()}
        return self.start(SimpleConsumer(self.configuration(), self.topic, subscription, 1, tls_enable=TLS))

    def dead_letter_consumer(self) -> SimpleConsumer:
        group, subscription = f"{self.topic}-reader", {f"%DLQ%{self.topic}": FilterExpression()}
        return self.start(SimpleConsumer(self.configuration(), group, subscription, 1, tls_enable=TLS))

    def listen(self, succeeds: Callable[[str, int], bool] = lambda _body, _count: True) -> Listener:
        listener, subscription = Listener(succeeds), {self.topic: FilterExpression()}
        self.start(PushConsumer(self.configuration(), self.topic, listener, subscription, tls_enable=TLS))
        return listener

    def configuration(self) -> ClientConfiguration:
        # A busy machine can take longer than the default of 3 s.
        return ClientConfiguration(self.endpoint, self.credentials, request_timeout=30)

    def start(self, client: Producer | SimpleConsumer | PushConsumer) -> Producer | SimpleConsumer | PushConsumer:
        client.startup()
        self.callback(client.shutdown)
        if ON_PROXY:
            # The SDK does not wait until the proxy has its settings, and the proxy fails a receive without them.
            client._init_settings_event.wait(10)
        return client


def text(message: Message) -> str:
    return str(message.body, "utf-8")


def take(consumer: SimpleConsumer, count: int) -> list[Message]:
    """Receives and acknowledges until that many messages have come."""
    taken: list[Message] = []

    def receive() -> bool:
        for message in consumer.receive(16, INVISIBLE_SECONDS):
            equal("whether the digest is wrong", False, message.corrupted)
            consumer.ack(message)
            taken.append(message)
        return len(taken) >= count

    eventually(lambda: f"{count} messages; got {len(taken)}", receive)
    return taken


def expect_only(consumer: SimpleConsumer, *bodies: str) -> None:
    """Checks that these bodies come, in any order, and then no other."""
    equal("the bodies", sorted(bodies), sorted(map(text, take(consumer, len(bodies)))))
    equal("further messages", [], consumer.receive(16, INVISIBLE_SECONDS))


def normal(sdk: Sdk) -> None:
    producer, consumer = sdk.producer(), sdk.consumer()
    before = int(time.time())
    full = sdk.message("火箭 🚀", tag="étiquette")
    full.keys = "a"
    full.keys = "键"
    full.add_property("颜色", "红")
    full_id = producer.send(full).message_id
    bare_id = producer.send_async(sdk.message("bare")).result().message_id

    received = {text(message): message for message in take(consumer, 2)}
    message, bare = received["火箭 🚀"], received["bare"]
    equal("the ids", (full_id, bare_id), (message.message_id, bare.message_id))
    equal("the topic", sdk.topic, message.topic)
    equal("the tags", ("étiquette", None), (message.tag, bare.tag))
    equal("the keys", ({"a", "键"}, set()), (message.keys, bare.keys))
    equal("the property", "红", message.properties["颜色"])
    equal("the attempt", 1, message.delivery_attempt)
    equal("the born host", "127.0.0.1", message.born_host)
    equal("whether it was born after the check began", True, message.born_timestamp >= before * 1000)


def largest(sdk: Sdk) -> None:
    # Apache's broker counts the properties against the 4 MiB.
    body = random.Random(1).randbytes((4 << 20) - 1024)
    sdk.producer().send(sdk.message(body))
    equal("whether the body is the same", True, take(sdk.consumer(), 1)[0].body == body)


def delay(sdk: Sdk) -> None:
    producer, consumer = sdk.producer(), sdk.consumer()
    due = int(time.time()) + 4
    producer.send(sdk.message("later", delivery_timestamp=due))
    [message] = take(consumer, 1)
    # Apache's timers go by whole seconds, and can be that early.
    equal("whether it is early", False, time.time() < due - 1)
    equal("the delivery time", due * 1000, message.delivery_timestamp)


def delay_recall(sdk: Sdk) -> None:
    producer, consumer = sdk.producer(), sdk.consumer()
    # The first round has no deadline to meet, and leaves little for the second to set up.
    for seconds in [3600, 10]:
        due = int(time.time()) + seconds
        receipt = producer.send(sdk.message("recalled", delivery_timestamp=due))
        equal("the id", receipt.message_id, producer.recall_message(sdk.topic, receipt.recall_handle))
    producer.send(sdk.message("kept", delivery_timestamp=due))
    expect_only(consumer, "kept")


def transaction(sdk: Sdk) -> None:
    producer = sdk.producer(Checker(decides=False))
    producer.send(sdk.message("open"), producer.begin_transaction())
    rolled_back, committed = producer.begin_transaction(), producer.begin_transaction()
    producer.send(sdk.message("rolled back"), rolled_back)
    rolled_back.rollback()
    producer.send(sdk.message("committed"), committed)
    committed.commit()
    expect_only(sdk.consumer(), "committed")


def transaction_orphans(sdk: Sdk) -> None:
    """The producer that has sent them is gone, and another decides."""
    producer, checker = sdk.producer(Checker(decides=False)), Checker(decides=True)
    sent = {
        body: (sdk.topic, producer.send(sdk.message(body), producer.begin_transaction()).message_id)
        for body in ["COMMIT", "ROLLBACK"]
    }
    sdk.close()
    sdk.producer(checker)
    eventually(lambda: f"check-backs for {sent}; got {checker.asked}", lambda: checker.asked == sent)
    expect_only(sdk.consumer(), "COMMIT")


def wrong_secret(sdk: Sdk) -> None:
    for credentials in [Credentials(sdk.credentials.ak, "wrong"), Credentials()]:
        sdk.credentials = credentials
        # The SDK only logs why it has no route.
        expect_refusal(sdk, "failed to fetch topic")


def no_right(sdk: Sdk) -> None:
    """The account may consume this check's topic, and not send to it."""
    expect_refusal(sdk, "40100, ")
    expect_only(sdk.consumer())


def expect_refusal(sdk: Sdk, beginning: str) -> None:
    try:
        sdk.start(Producer(sdk.configuration(), tls_enable=TLS)).send(sdk.message("refused"))
    except Exception as error:
        if not str(error).startswith(beginning):
            raise
    else:
        raise AssertionError("not refused")


def filters(sdk: Sdk) -> None:
    producer = sdk.producer()
    for tag in ["red", "green", "blue"]:
        producer.send(sdk.message(tag, tag=tag))
    expect_only(sdk.consumer(FilterExpression("red || blue")), "red", "blue")
    sdk.close()
    producer, consumer = sdk.producer(), sdk.consumer(FilterExpression("price > 5", FilterType.SQL))
    for price in ["3", "7"]:
        message = sdk.message(price)
        message.add_property("price", price)
        producer.send(message)
    expect_only(consumer, "7")


def fifo(sdk: Sdk) -> None:
    listener, producer = sdk.listen(), sdk.producer()
    sent: dict[str, list[str]] = {}
    for number in range(30):
        group = f"order-{number % 3}"
        producer.send(sdk.message(f"step {number}", message_group=group))
        sent.setdefault(group, []).append(f"step {number}")
    listener.await_deliveries(30)
    equal("each group's bodies", sent, listener.groups)


def simple_dead_letter(sdk: Sdk) -> None:
    consumer, reader = sdk.consumer(), sdk.dead_letter_consumer()
    message_id = sdk.producer().send(sdk.message("poison")).message_id
    attempts: list[int] = []
    dead: list[Message] = []

    # Apache's proxy makes a dead letter only while the group goes on receiving.
    def receive() -> bool:
        for message in consumer.receive(1, INVISIBLE_SECONDS):
            attempts.append(message.delivery_attempt)
            consumer.change_invisible_duration(message, INVISIBLE_SECONDS)
            # This takes the handle that the first change has given.
            consumer.change_invisible_duration(message, 1)
        if len(attempts) >= 2:
            dead.extend(reader.receive(1, INVISIBLE_SECONDS))
        return bool(dead)

    eventually(lambda: f"a dead letter after the attempts {attempts}", receive)
    equal("the attempts", [1, 2], attempts)
    equal("the dead letter", message_id, dead[0].message_id)


def fail_some(sdk: Sdk, **fields: object) -> list[tuple[str, int]]:
    """Has a push consumer fail as each body says. Returns the body and attempt of each delivery."""
    listener = sdk.listen(lambda body, count: body != "poison" and (body, count) != ("fails once", 1))
    producer = sdk.producer()
    ids = {body: producer.send(sdk.message(body, **fields)).message_id for body in ["fails once", "poison", "fine"]}
    [dead] = take(sdk.dead_letter_consumer(), 1)
    equal("the dead letter", (ids["poison"], "poison"), (dead.message_id, text(dead)))
    listener.await_deliveries(5)
    return listener.deliveries


def push_dead_letter(sdk: Sdk) -> None:
    expected = [("fails once", 1), ("fails once", 2), ("fine", 1), ("poison", 1), ("poison", 2)]
    equal("the deliveries", expected, sorted(fail_some(sdk)))


def fifo_dead_letter(sdk: Sdk) -> None:
    # The SDK retries these by itself, and does not raise their attempt.
    expected = [("fails once", 1), ("fails once", 1), ("poison", 1), ("poison", 1), ("fine", 1)]
    equal("the deliveries", expected, fail_some(sdk, message_group="order"))


def fifo_crossing(sdk: Sdk) -> None:
    """Answers each of QUESTIONS messages of remoting producers with a copy that names its id."""
    producer = sdk.producer()
    for question in take(sdk.consumer(FilterExpression("question")), int(os.environ["QUESTIONS"])):
        equal("the tag", "question", question.tag)
        answer = sdk.message(question.body, tag="answer", message_group=question.message_group)
        for key in question.keys:
            answer.keys = key
        answer.add_property("colour", question.properties["colour"])
        answer.add_property("question", question.message_id)
        say(f"answered with {producer.send(answer).message_id}")


def failover(sdk: Sdk) -> None:
    """The caller stops a broker when it is asked to, and then sends the message `stopped`."""
    listener, producer = sdk.listen(), sdk.producer()

    def send_and_await(word: str) -> None:
        bodies = [f"{word} {number}" for number in range(16)]
        for body in bodies:
            producer.send(sdk.message(body))
        listener.await_bodies(bodies)

    send_and_await("before")
    say("stop a broker")
    listener.await_bodies(["stopped"])
    send_and_await("after")


CHECKS = [
    normal,
    largest,
    delay,
    delay_recall,
    transaction,
    transaction_orphans,
    wrong_secret,
    no_right,
    filters,
    fifo,
    simple_dead_letter,
    push_dead_letter,
    fifo_dead_letter,
    fifo_crossing,
    failover,
]


def with_sdk(check: Callable[[Sdk], None]) -> Callable[[str, str], None]:
    def call(endpoint: str, topic: str) -> None:
        with Sdk(endpoint, topic) as sdk:
            check(sdk)

    return call


if __name__ == "__main__":
    # The SDK would find its own address by pointing a socket at a public one.
    Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")
    sys.exit(0 if run({check.__name__: with_sdk(check) for check in CHECKS}) else 1)

"""Sends and consumes with Apache's C++ client, which the PyPI package `rocketmq` wraps.

Usage: interop.py NAMESRV TOPIC COUNT

It sends one message in each mode, with the mode as its body, and one that is compressed. Then it consumes COUNT
messages of the topic and prints each. It sends no batch, because Apache's broker does not deliver this client's.
"""

import sys
from queue import Queue

from rocketmq.client import Message, Producer, PushConsumer, RecvMessage, SendResult, SendStatus

PATIENCE_SECONDS = 60


def send(namesrv: str, topic: str) -> None:
    def message(body: str) -> Message:
        made = Message(topic)
        made.set_body(body)
        made.set_tags("tag")
        made.set_keys("key")
        made.set_property("colour", "红")
        return made

    producer = Producer(topic, timeout=PATIENCE_SECONDS * 1000)
    producer.set_namesrv_addr(namesrv)
    producer.start()
    results: Queue[SendResult | Exception] = Queue()
    results.put(producer.send_sync(message("sync")))
    results.put(producer.send_sync(message("compressed" * 1000)))
    producer.send_oneway(message("oneway"))
    # The library reads the message until it has its answer.
    pending = message("async")
    producer.send_async(pending, results.put, results.put)
    for _ in range(3):
        result = results.get(timeout=PATIENCE_SECONDS)
        if isinstance(result, Exception) or result.status != SendStatus.OK:
            sys.exit(f"not stored: {result}")
    producer.shutdown()


def consume(namesrv: str, topic: str, count: int) -> None:
    inbox: Queue[bytes] = Queue()

    def on_message(message: RecvMessage) -> None:
        inbox.put(b"|".join([message.tags, message.keys, message.get_property("colour"), message.body]))

    consumer = PushConsumer(topic)
    consumer.set_namesrv_addr(namesrv)
    consumer.subscribe(topic, on_message, "tag")
    consumer.start()
    for _ in range(count):
        print("consumed", inbox.get(timeout=PATIENCE_SECONDS).decode(), flush=True)
    consumer.shutdown()


def main(namesrv: str, topic: str, count: str) -> None:
    send(namesrv, topic)
    consume(namesrv, topic, int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])

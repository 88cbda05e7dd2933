"""A client of the gRPC protocol on the SDK's generated stubs, which checks nothing before it sends."""

import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

import grpc
from rocketmq.grpc_protocol import definition_pb2 as types
from rocketmq.grpc_protocol import service_pb2 as service
from rocketmq.grpc_protocol.service_pb2_grpc import MessagingServiceStub

from checking import eventually

# The code in a response's status, or the name of the gRPC status with which the call has failed.
Outcome = int | str
Fields = dict[str, Any]

OK = 20000
TIMEOUT_SECONDS = 60


def named(name: str) -> Fields:
    return {"name": name}


def outcome(call: Callable[[], Any]) -> Outcome:
    try:
        return int(call().status.code)
    except grpc.RpcError as error:
        return str(error.code().name)


class Client:
    """Its requests are sound, for its topic and the group of that name. A keyword replaces a request's field."""

    def __init__(self, endpoint: str, topic: str) -> None:
        host, port = endpoint.split(":")
        self.endpoint = endpoint
        self.endpoints = types.Endpoints(scheme="IPv4", addresses=[{"host": host, "port": int(port)}])
        self.topic = topic
        self.channel = grpc.insecure_channel(endpoint, [("grpc.max_receive_message_length", -1)])
        self.stub = MessagingServiceStub(self.channel)
        self.metadata = {
            "x-mq-client-id": uuid.uuid4().hex,
            "x-mq-language": "PYTHON",
            "x-mq-client-version": "5.1.2",
        }
        # The last response, and the messages of the last receive.
        self.response: Any = None
        self.messages: list[Any] = []
        self.streams: list[Any] = []

    def stranger(self, **metadata: str | None) -> "Client":
        """Another client, of which the server knows nothing. None leaves that `x-mq-` entry of the metadata out."""
        other = Client(self.endpoint, self.topic)
        other.streams = self.streams
        entries = other.metadata | {"x-mq-" + name.replace("_", "-"): value for name, value in metadata.items()}
        other.metadata = {name: value for name, value in entries.items() if value is not None}
        return other

    def close(self) -> None:
        for stream in self.streams:
            stream.cancel()
        self.channel.close()

    def call(self, method: str, **fields: object) -> Outcome:
        def respond() -> object:
            request = getattr(service, method + "Request")(**fields)
            self.response = getattr(self.stub, method)(request, TIMEOUT_SECONDS, list(self.metadata.items()))
            return self.response

        return outcome(respond)

    def call_with_bytes(self, method: str, request: bytes) -> Outcome:
        path, decode = f"/apache.rocketmq.v2.MessagingService/{method}", service.HeartbeatResponse.FromString
        call = self.channel.unary_unary(path, response_deserializer=decode)
        return outcome(lambda: call(request, TIMEOUT_SECONDS, list(self.metadata.items())))

    def settings(self, **settings: object) -> Outcome:
        """Writes these to a new telemetry stream, which stays open."""
        commands: SimpleQueue[object] = SimpleQueue()
        commands.put(service.TelemetryCommand(settings={"request_timeout": timedelta(seconds=3)} | settings))
        stream = self.stub.Telemetry(iter(commands.get, None), 4 * TIMEOUT_SECONDS, list(self.metadata.items()))
        stream.add_callback(lambda: commands.put(None))
        self.streams.append(stream)

        def respond() -> object:
            self.response = next(stream)
            return self.response

        return outcome(respond)

    def publish(self, topic: str | None = None) -> Outcome:
        return self.settings(client_type="PRODUCER", publishing={"topics": [named(topic or self.topic)]})

    def subscribe(self, **fields: object) -> Outcome:
        entry = {"topic": named(self.topic), "expression": {"type": "TAG", "expression": "*"}}
        subscription = {"group": named(self.topic), "subscriptions": [entry]} | fields
        return self.settings(client_type="SIMPLE_CONSUMER", subscription=subscription)

    def route(self, **fields: object) -> Outcome:
        return self.call("QueryRoute", **{"topic": named(self.topic), "endpoints": self.endpoints} | fields)

    def assignment(self, **fields: object) -> Outcome:
        return self.call("QueryAssignment", **self.names() | {"endpoints": self.endpoints} | fields)

    def heartbeat(self, **fields: object) -> Outcome:
        return self.call("Heartbeat", **{"group": named(self.topic), "client_type": "SIMPLE_CONSUMER"} | fields)

    def terminate(self, **fields: object) -> Outcome:
        return self.call("NotifyClientTermination", **{"group": named(self.topic)} | fields)

    def message(self, **fields: object) -> Fields:
        """A keyword that is no field of a message is one of its system properties."""
        message: Fields = {"topic": named(self.topic), "body": b"body", "user_properties": {}}
        system: Fields = {"message_id": uuid.uuid4().hex.upper(), "body_encoding": "IDENTITY"}
        for name, value in fields.items():
            (message if name in message else system)[name] = value
        return message | {"system_properties": system}

    def send(self, **fields: object) -> Outcome:
        return self.send_batch(self.message(**fields))

    def send_batch(self, *messages: Fields) -> Outcome:
        return self.call("SendMessage", messages=messages)

    def end_transaction(self, ids: Fields, **fields: object) -> Outcome:
        decision = {"topic": named(self.topic), "resolution": "COMMIT", "source": "SOURCE_CLIENT"}
        return self.call("EndTransaction", **ids | decision | fields)

    def recall(self, handle: str, **fields: object) -> Outcome:
        return self.call("RecallMessage", **{"topic": named(self.topic), "recall_handle": handle} | fields)

    def receive(self, deadline: float | None = TIMEOUT_SECONDS, **fields: object) -> Outcome:
        sound = {
            "group": named(self.topic),
            "message_queue": self.queue(),
            "filter_expression": {"type": "TAG", "expression": "*"},
            "batch_size": 1,
            "invisible_duration": timedelta(minutes=10),
            "long_polling_timeout": timedelta(milliseconds=100),
        }

        def respond() -> object:
            request = service.ReceiveMessageRequest(**sound | fields)
            responses = list(self.stub.ReceiveMessage(request, deadline, list(self.metadata.items())))
            self.messages = [response.message for response in responses if response.HasField("message")]
            self.response = next(response for response in responses if response.HasField("status"))
            return self.response

        return outcome(respond)

    def take(self, count: int, **fields: object) -> Iterator[Any]:
        """Receives until that many calls have brought messages."""
        for _ in range(count):
            eventually(lambda: f"a message: {self.response}", lambda: self.receive(TIMEOUT_SECONDS, **fields) == OK)
            yield from self.messages

    def handle(self) -> str:
        """Sends a message and receives it."""
        assert self.send() == OK
        return str(next(self.take(1)).system_properties.receipt_handle)

    def ack(self, *handles: str, **fields: object) -> Outcome:
        entries = [{"message_id": "an id", "receipt_handle": handle} for handle in handles]
        return self.call("AckMessage", **self.names() | {"entries": entries} | fields)

    def change(self, handle: str, **fields: object) -> Outcome:
        sound = {"receipt_handle": handle, "message_id": "an id", "invisible_duration": timedelta(minutes=10)}
        return self.call("ChangeInvisibleDuration", **self.names() | sound | fields)

    def forward(self, handle: str, **fields: object) -> Outcome:
        sound = {"receipt_handle": handle, "message_id": "an id"}
        return self.call("ForwardMessageToDeadLetterQueue", **self.names() | sound | fields)

    def queue(self, topic: str | None = None, broker: str = "broker-a") -> Fields:
        return {"topic": named(self.topic if topic is None else topic), "id": -1, "broker": named(broker)}

    def names(self) -> Fields:
        return {"topic": named(self.topic), "group": named(self.topic)}

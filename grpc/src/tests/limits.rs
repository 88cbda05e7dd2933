//! Clients that ask for too much, or never finish.

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::client::framed;
use super::*;

/// The code of the response's status, or the gRPC status that comes in its place.
async fn answer_to(client: &Client, method: &str, bytes: impl Into<Bytes>, is_whole: bool) -> Result<i32, Code> {
    let mut call = client.open(method).await;
    call.request.send_data(bytes.into(), is_whole).unwrap();
    call.next::<StatusResponse>().await.map(|response| response.status.code)
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_gets_a_status_and_leaves_its_connection_open() {
    let (_cluster, mut client) = start().await;
    let send = async |bytes: Bytes, is_whole| answer_to(&client, "SendMessage", bytes, is_whole).await;
    assert_eq!(send(framed(b"\xff\xff"), true).await, Ok(code::BAD_REQUEST));
    assert_eq!(send(framed(&b"\x0a\0".repeat(100_000)), true).await, Ok(code::BAD_REQUEST));
    assert_eq!(send(framed(b"abc").slice(..6), true).await, Err(Code::InvalidArgument));
    assert_eq!(send([framed(b""), framed(b"")].concat().into(), false).await, Err(Code::InvalidArgument));
    assert_eq!(send(Bytes::from_static(b"\0\xff\xff\xff\xff"), false).await, Err(Code::ResourceExhausted));
    assert_eq!(send(Bytes::from_static(b"\x01\0\0\0\0"), true).await, Err(Code::Unimplemented));
    assert_eq!(answer_to(&client, "PullMessage", framed(b""), true).await, Err(Code::Unimplemented));

    let since = Instant::now();
    assert_eq!(send(framed(b"abc").slice(..6), false).await, Err(Code::DeadlineExceeded));
    assert_eq!(since.elapsed().as_secs(), 60);

    let sized = |size| Message { body: vec![7; size].into(), ..message("sized") };
    client.send(sized(4 << 20)).await;
    assert_eq!(client.send_all([sized((4 << 20) + 1)]).await.status.code, code::MESSAGE_BODY_TOO_LARGE);
    assert_eq!(client.send_all([sized(0)]).await.status.code, code::MESSAGE_BODY_EMPTY);
    let keys = SystemProperties { keys: vec!["k".repeat(3 << 20)], ..Default::default() };
    assert_eq!(client.send_all([message_with("keys", keys)]).await.status.code, code::MESSAGE_PROPERTIES_TOO_LARGE);
    client.headers.clear();
    assert_eq!(client.send_all([message("nameless")]).await.status.code, code::CLIENT_ID_REQUIRED);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_gets_no_more_messages_and_others_do() {
    let (cluster, client) = start().await;
    for number in 0..12 {
        client.send(Message { body: vec![7; 1 << 20].into(), ..message(&number.to_string()) }).await;
    }
    let stalled = Client::connect(&cluster.grpc_address()).await;
    let mut unread = Vec::new();
    for _ in 0..12 {
        unread.push(stalled.begin("ReceiveMessage", &receive()).await);
        sleep(SECOND / 10).await;
    }
    // The calls that wait for the client to read lose their claims after their invisible time.
    let mut first_attempts = 0;
    while let Some(message) = client.receive(waiting(40 * SECOND)).await.pop() {
        first_attempts += usize::from(system(&message).delivery_attempt == Some(1));
        client.ack(&message).await;
    }
    // Each unread message counts once, so the limit of 4 MiB is reached with four of them.
    assert_eq!(first_attempts, 8);
    sleep(60 * SECOND).await;
    assert!(stalled.is_closed() && !client.is_closed());
}

#[tokio::test(start_paused = true)]
async fn messages_count_as_soon_as_they_are_read_from_the_store() {
    let (cluster, client) = start_with([BrokerConfig::default().with_max_total_buffer_size(8 << 20)]).await;
    for number in 0..12 {
        client.send(Message { body: vec![7; 1 << 20].into(), ..message(&number.to_string()) }).await;
    }
    // These arrive together, so the broker serves them before the connection's task has seen any reply.
    let eager = Client::connect(&cluster.grpc_address()).await;
    let mut calls = Vec::new();
    for _ in 0..12 {
        calls.push(eager.begin("ReceiveMessage", &ReceiveMessageRequest { batch_size: 1, ..receive() }).await);
    }
    sleep(SECOND / 10).await;
    assert!(!eager.is_closed());
    let counts = join_all(calls.into_iter().map(async |call| call.messages().await.len())).await;
    assert_eq!(counts, [1; 12]);
}

#[tokio::test(start_paused = true)]
async fn unfinished_requests_count_against_the_memory_of_all_connections() {
    let (cluster, client) = start_with([BrokerConfig::default().with_max_total_buffer_size(8 << 20)]).await;
    let greedy = Client::connect(&cluster.grpc_address()).await;
    let mut unfinished = Vec::new();
    for _ in 0..3 {
        let mut call = greedy.open("SendMessage").await;
        call.request.send_data(framed(&vec![0; 4 << 20]).slice(..3 << 20), false).unwrap();
        unfinished.push(call);
    }
    sleep(SECOND).await;
    assert!(greedy.is_closed());
    client.send(message("unharmed")).await;
}

#[tokio::test(start_paused = true)]
async fn the_headers_of_unfinished_requests_count_too() {
    let (_cluster, mut greedy) = start_with([BrokerConfig::default().with_max_total_buffer_size(8 << 20)]).await;
    greedy.headers.extend(vec![("x", "y".into()); 400]);
    let mut unfinished = Vec::new();
    for _ in 0..200 {
        unfinished.push(greedy.open("SendMessage").await);
    }
    sleep(SECOND).await;
    assert!(greedy.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_client_has_few_streams_and_they_end_when_it_is_silent() {
    let (_cluster, client) = start().await;
    let mut streams = Vec::new();
    for _ in 0..8 {
        streams.push(client.open("Telemetry").await);
    }
    sleep(SECOND).await;
    assert_eq!(client.open("Telemetry").await.next::<TelemetryCommand>().await, Err(Code::ResourceExhausted));
    let since = Instant::now();
    assert!(streams[0].next::<TelemetryCommand>().await.is_err());
    assert_eq!(since.elapsed().as_secs(), 120);
}

#[tokio::test(start_paused = true)]
async fn a_header_may_have_any_text_up_to_the_limit() {
    let (_cluster, mut client) = start().await;
    // This client writes every text in Huffman's code. The first comes back in the status.
    let name: String =
        ('!'..='~').filter(|&it| it.is_alphanumeric() || "!$&'()*+,-./:;=@[]^_|~".contains(it)).collect();
    let refusal = client.open(&name).await.head().await;
    let status = tonic::Status::from_header_map(refusal.headers()).unwrap();
    assert!(status.message().ends_with(&format!("/{name} is not served")), "{status}");

    client.headers.push(("x", ('\t'..='\t').chain(' '..='~').chain('\u{80}'..='\u{800}').collect()));
    client.send(message("within")).await;
    client.headers.push(("y", "y".repeat(12 << 10)));
    assert_eq!(client.open("SendMessage").await.head().await.status(), 431);
    client.headers.truncate(1);
    client.send(message("afterwards")).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_if_its_commands_pile_up_behind_unread_answers() {
    let (_cluster, client) = start().await;
    let publishing = Some(Publishing { topics: named(TOPIC).into_iter().collect(), ..Default::default() });
    let command =
        TelemetryCommand { settings: Some(Settings { publishing, ..Default::default() }), ..Default::default() };
    let command = framed(&prost::Message::encode_to_vec(&command));
    let mut stream = client.open("Telemetry").await;
    stream.request.send_data(command.repeat((2 << 20) / command.len()).into(), false).unwrap();
    sleep(SECOND).await;
    let mut answer = stream.next::<TelemetryCommand>().await;
    while answer.is_ok() {
        answer = stream.next().await;
    }
    assert_eq!(answer, Err(Code::ResourceExhausted));
    client.send(message("unharmed")).await;
}

//! A producer and a consumer on one mio loop, with no async runtime: it sends a message and reads it back.
//!
//! It starts a broker in this process, unless `NAMESRV_ADDR` names a cluster.

mod host;
mod server;

use mio::{Events, Poll};
use ogive_core::consumer::{self, Consumer, ConsumerConfig, Position};
use ogive_core::message::Message;
use ogive_core::producer::{self, Producer, ProducerConfig, SendOptions};
use ogive_core::send::Mode;

use host::{Host, now, random_seed, wait};

type Error = Box<dyn std::error::Error>;

const TOPIC: &str = "event-loop";

fn main() -> Result<(), Error> {
    let name_servers = std::env::var("NAMESRV_ADDR").or_else(|_| server::spawn())?;
    let mut poll = Poll::new()?;
    let mut ready = Events::with_capacity(256);

    let config = ProducerConfig::new("event-loop").name_servers(&name_servers);
    let mut producer = Host::new(Producer::new(config, now(), random_seed())?, &poll)?;
    let config =
        ConsumerConfig::new("event-loop").name_servers(&name_servers).subscribe(TOPIC).start_at(Position::First);
    let mut consumer = Host::new(Consumer::new(config, now(), random_seed())?, &poll)?;

    // Earlier runs may have left messages in a real cluster.
    let body = format!("hello from run {:x}", random_seed());
    let message = Message::new(TOPIC, body.clone());
    let outgoing = producer.machine.preparer().message(message, Mode::Awaited, SendOptions::new())?;
    producer.machine.send(now(), outgoing).expect("an idle producer has room");

    let mut producing = true;
    let mut consuming = true;
    loop {
        while let Some(event) = producer.poll_event() {
            match event {
                producer::Event::Sent { result, .. } => {
                    println!("sent: {:?}", result?.outcome);
                    producer.machine.close(now());
                }
                producer::Event::Closed => producing = false,
                _ => {}
            }
        }
        while let Some(pulled) = consumer.machine.poll_message(now()) {
            let delivery = pulled.id();
            let message = pulled.decode()?;
            println!("received: {:?} from {}", message.body(), message.queue());
            consumer.machine.settle(now(), delivery, consumer::Outcome::Acknowledged);
            if *message.body() == body {
                consumer.machine.close(now());
            }
        }
        while let Some(event) = consumer.poll_event() {
            match event {
                consumer::Event::Started(result) => result?,
                consumer::Event::Problem(error) => eprintln!("trying again: {error}"),
                consumer::Event::Closed(result) => {
                    result?;
                    consuming = false;
                }
                _ => {}
            }
        }
        if !producing && !consuming {
            return Ok(());
        }
        wait(&mut poll, &mut ready, &[producer.timeout(), consumer.timeout()])?;
        producer.handle_ready(&ready)?;
        consumer.handle_ready(&ready)?;
    }
}

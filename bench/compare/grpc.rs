//! The gRPC protocol, on `ogive serve` and on Apache's proxy in local mode, from the same client.

use std::thread;
use std::time::Duration;

use ogive_tests::apache::Version;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::admin::{NewGroup, NewTopic, ResetTo};
use ogive_tokio::{Admin, AdminConfig};

use crate::TOPIC;
use crate::client::{Blast, Client};
use crate::runs::{Plan, Sample};
use crate::server::{Server, Vendor};
use crate::table::{Bar, Row};

/// The sends have a topic of their own, so that each receive finds the same backlog.
pub(crate) const SEND_TOPIC: &str = "sent";
const BACKLOG: usize = 500_000;
const QUEUE_COUNT: u32 = 4;
const OGIVE_WARM_SECONDS: u32 = 1;

struct Lengths {
    rounds: usize,
    run_seconds: u32,
    /// For each of the two loads. The proxy takes longer to compile than a broker alone.
    proxy_warm_seconds: u32,
}

const FULL: Lengths = Lengths { rounds: 5, run_seconds: 3, proxy_warm_seconds: 90 };
const QUICK: Lengths = Lengths { rounds: 3, run_seconds: 3, proxy_warm_seconds: 45 };

pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let lengths = if plan.quick { QUICK } else { FULL };
    let plan = Plan { quick: false, rounds: lengths.rounds, ..plan };
    let vendors = if plan.alone { &[Vendor::Ogive][..] } else { &[Vendor::Ogive, Vendor::Apache(Version::Newest)] };
    // The proxy takes 10 s to start, and its starts differ little.
    let starts = Plan { rounds: 3, ..plan }
        .interleave(vendors, |&vendor| Sample::default().with("start_ms", Server::start_with_grpc(vendor).start_ms));

    // The proxy is first, so that no server stays frozen for so long that its name server forgets it.
    let mut servers: Vec<_> = vendors.iter().rev().map(|&vendor| Contestant::start_warm(vendor, &lengths)).collect();
    let mut race = |load: fn(&mut Contestant, u32) -> Sample| {
        plan.interleave(vendors, |&vendor| {
            let contestant = servers.iter_mut().find(|it| it.server.vendor == vendor).expect("each has a server");
            contestant.server.set_frozen(false);
            // It first works off what fell due while it was frozen.
            thread::sleep(Duration::from_secs(1));
            let sample = load(contestant, lengths.run_seconds);
            contestant.server.set_frozen(true);
            sample
        })
    };
    // Receiving is first, before the sends push the backlog out of the page cache.
    let (receives, sends) = (race(Contestant::receive), race(Contestant::send));
    vec![
        Row::new("gRPC sends, per second", "per_second", Bar::Faster(4.0), &sends),
        Row::new("gRPC receives with an ack for each message, per second", "per_second", Bar::Faster(4.0), &receives),
        Row::new("Server's peak RssAnon under those sends, MB", "peak_mb", Bar::Ceiling(32.0), &sends),
        Row::new("Server's peak RssAnon under those receives, MB", "peak_mb", Bar::Ceiling(32.0), &receives),
        Row::new("Start to first gRPC answer, ms", "start_ms", Bar::Sooner(20.0), &starts),
    ]
}

struct Contestant {
    server: Server,
    group_count: u32,
}

impl Contestant {
    /// It ends frozen.
    fn start_warm(vendor: Vendor, lengths: &Lengths) -> Self {
        let server = Server::start_with_grpc(vendor);
        block_on_tokio(async {
            let admin = admin(&server).await;
            for topic in [TOPIC, SEND_TOPIC] {
                admin.create_topic(NewTopic::new(topic).queue_count(QUEUE_COUNT)).await.expect("create a topic");
            }
        });
        server.fill(Blast::USUAL, BACKLOG);

        let mut contestant = Self { server, group_count: 0 };
        let seconds = if vendor == Vendor::Ogive { OGIVE_WARM_SECONDS } else { lengths.proxy_warm_seconds };
        eprintln!("{vendor}: warming up for twice {seconds} s");
        contestant.send(seconds);
        contestant.receive(seconds);
        contestant.server.set_frozen(true);
        contestant
    }

    fn send(&mut self, seconds: u32) -> Sample {
        self.server.take(Client::GrpcSend, seconds)
    }

    /// Each run is a new group, which is placed at the first message of the backlog.
    fn receive(&mut self, seconds: u32) -> Sample {
        self.group_count += 1;
        let group = format!("{TOPIC}-{}", self.group_count);
        block_on_tokio(async {
            let admin = admin(&self.server).await;
            admin.create_group(NewGroup::new(&group)).await.expect("create a group");
            admin.reset_offsets(&group, TOPIC, ResetTo::First).await.expect("place the group");
        });
        self.server.take(Client::GrpcReceive { group: self.group_count, count: BACKLOG }, seconds)
    }
}

async fn admin(server: &Server) -> Admin {
    Admin::start(AdminConfig::new(server.name_server.address())).await.expect("start an admin client")
}

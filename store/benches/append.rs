//! Appends a second through a `StoreThread`, beside bare writes of the same bytes, and the time to open the result.
//!
//! `cargo bench -p ogive-store -- [QUEUES [BODY_BYTES [SECONDS]]]`. It writes to the temporary folder.

use std::error::Error;
use std::fmt::Write as _;
use std::io::Write as _;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use ogive_core::broker::BrokerConfig;
use ogive_core::message::{Properties, Record, SysFlag};
use ogive_core::storage::{Batch, Completion};
use ogive_store::{Options, Store, StoreThread};

/// Together, 256 messages in flight.
const BATCHES: u64 = 4;
const BATCH_SIZE: u64 = 64;

struct Load {
    queues: u64,
    body: Vec<u8>,
    duration: Duration,
    now_ms: i64,
    properties: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Vec<u64> =
        std::env::args().skip(1).filter(|it| it != "--bench").map(|it| it.parse()).collect::<Result<_, _>>()?;
    let number = |index: usize, default| numbers.get(index).copied().unwrap_or(default);
    let mut load = Load {
        queues: number(0, 8),
        body: std::iter::repeat_with(|| fastrand::u8(..)).take(number(1, 1024) as usize).collect(),
        duration: Duration::from_secs(number(2, 5)),
        now_ms: SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64,
        properties: String::new(),
    };
    for sync in [false, true] {
        let bare = load.bare(tempfile::tempdir()?.path(), sync)?;
        let directory = tempfile::tempdir()?;
        let options = Options::new(directory.path(), &BrokerConfig::default());
        let stored = load.stored(options.clone(), sync)?;
        let start = Instant::now();
        Store::open(options)?;
        let (mode, ratio, open) = (if sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }, stored / bare, start.elapsed());
        println!("{mode}: {stored:.0}/s, bare writes {bare:.0}/s, ratio {ratio:.2}; opened again in {open:.1?}");
    }
    Ok(())
}

impl Load {
    fn stored(&mut self, options: Options, sync: bool) -> Result<f64, Box<dyn Error>> {
        let (sender, completions) = mpsc::channel();
        let store = StoreThread::spawn(Store::open(options)?.0, move |completion| drop(sender.send(completion)))?;
        let mut idle: Vec<_> = (0..BATCHES).map(Batch::new).collect();
        let (start, mut submitted, mut acknowledged) = (Instant::now(), 0, 0);
        while start.elapsed() < self.duration {
            while submitted - acknowledged < BATCHES
                && let Some(mut batch) = idle.pop()
            {
                submitted += 1;
                batch.reset(submitted);
                (0..BATCH_SIZE)
                    .for_each(|it| batch.append_records(&[self.record(submitted * BATCH_SIZE + it)]).unwrap());
                if sync {
                    batch.request_sync();
                }
                store.submit(batch);
            }
            match completions.recv()? {
                Completion::Executed(mut batch) => {
                    batch.replies().try_for_each(|reply| reply.map(drop))?;
                    acknowledged += u64::from(!sync);
                    idle.push(batch);
                }
                Completion::Synced { through, result } => acknowledged = result.map(|()| through)?,
                _ => {}
            }
        }
        let rate = (acknowledged * BATCH_SIZE) as f64 / start.elapsed().as_secs_f64();
        Ok(store.close().map(|()| rate)?)
    }

    /// The same records, encoded once and written all in flight at a time.
    fn bare(&mut self, directory: &Path, sync: bool) -> Result<f64, Box<dyn Error>> {
        let mut bytes = Vec::new();
        (0..BATCHES * BATCH_SIZE).for_each(|number| self.record(number).try_encode(&mut bytes).unwrap());
        let mut file = std::fs::File::create(directory.join("bare"))?;
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < self.duration {
            file.write_all(&bytes)?;
            if sync {
                file.sync_data()?;
            }
            count += BATCHES * BATCH_SIZE;
        }
        Ok(count as f64 / start.elapsed().as_secs_f64())
    }

    fn record(&mut self, number: u64) -> Record<'_> {
        self.properties.clear();
        let _ = write!(self.properties, "UNIQ_KEY\x01{number:032X}\x02TAGS\x01new\x02CLUSTER\x01DefaultCluster");
        let host = SocketAddr::from(([127, 0, 0, 1], 10911));
        Record {
            topic: "orders",
            queue_id: (number % self.queues) as u32,
            queue_offset: 0,
            log_offset: 0,
            flag: 0,
            sys_flag: SysFlag(0),
            born_ms: self.now_ms,
            born_host: host,
            store_ms: self.now_ms,
            store_host: host,
            reconsume_times: 0,
            half_log_offset: 0,
            body: &self.body,
            properties: Properties::new(&self.properties),
        }
    }
}

//! Copies every event into a table for reports. Such a table takes many rows in one insert far faster than singly.

use std::time::Duration;

use ogive_driver::Runtime;
use ogive_driver::admin::{Admin, AdminConfig, DeadLetterFilter};
use ogive_driver::consumer::{Consumer, ConsumerConfig, HandlerError, Position, ReceivedMessage};

use crate::{EVENTS, Error};

const GROUP: &str = "order-archivists";
const MAX_ROWS: usize = 500;
/// How long an event waits for others to share its insert.
const MAX_WAIT: Duration = Duration::from_millis(200);

/// One event. It may be inserted twice, so the table has these two columns as its key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// The order.
    pub order: String,
    /// What happened to it.
    pub what: String,
}

/// Why an insert failed.
#[derive(Debug)]
pub enum InsertError {
    /// No row is stored, and trying again may help.
    Unavailable(Error),
    /// The table will not take one row. Those before it are stored.
    Refused {
        /// Its place among the rows.
        index: usize,
        /// What is wrong with it.
        reason: String,
    },
}

/// One instance of the archive's consumer.
#[derive(Debug)]
pub struct Archive<R> {
    consumer: Consumer<R>,
    admin: Admin<R>,
}

impl<R: Runtime> Archive<R> {
    /// Passes the events to `insert` in the background, until the archive is closed.
    pub async fn start<F>(
        name_servers: &str,
        insert: impl Fn(Vec<Row>) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<(), InsertError>> + Send + 'static,
    {
        let admin = Admin::start(AdminConfig::new(name_servers)).await?;
        let config = ConsumerConfig::new(GROUP).name_servers(name_servers).subscribe(EVENTS);
        let consumer = Consumer::start(config.start_at(Position::First)).await?;
        let handler = move |events: Vec<ReceivedMessage>| {
            let inserting = insert(events.iter().map(Row::of).collect());
            async move { inserting.await.map_err(InsertError::into_handler_error) }
        };
        let running = consumer.clone();
        // Whoever closes the consumer gets the same result.
        R::spawn(async move { _ = running.run_batches(1, MAX_ROWS, MAX_WAIT, handler).await });
        Ok(Self { consumer, admin })
    }

    /// Offers the table the rows that it has refused again, and returns their number. No other group gets them again.
    ///
    /// `ogive dead-letters redrive order-archivists` does the same.
    pub async fn redrive(&self) -> Result<u64, Error> {
        Ok(self.admin.redrive_dead_letters(GROUP, DeadLetterFilter::default()).finish().await?.removed)
    }

    /// Finishes the insert that is under way.
    pub async fn close(self) -> Result<(), Error> {
        Ok(self.consumer.close().await?)
    }
}

impl Row {
    fn of(event: &ReceivedMessage) -> Self {
        Self { order: String::from_utf8_lossy(event.body()).into(), what: event.tag().unwrap_or_default().into() }
    }
}

impl InsertError {
    fn into_handler_error(self) -> HandlerError {
        match self {
            Self::Unavailable(error) => HandlerError::retry(error),
            // The events behind it come again at once, so one bad row holds up no other.
            Self::Refused { index, reason } => HandlerError::dead_letter(reason).at(index),
        }
    }
}

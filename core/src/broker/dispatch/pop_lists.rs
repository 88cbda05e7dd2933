//! The lists in the header of a POP's response, from which clients make the handles.

use alloc::string::String;
use core::fmt::Write;

use crate::broker::work::PoppedMessage;

/// The fields of [`PopResponse`](crate::wire::commands::PopResponse) with these names.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct PopLists {
    pub(super) start_offsets: String,
    pub(super) message_offsets: String,
    pub(super) order_counts: String,
}

impl PopLists {
    /// `messages` are sorted by queue. None lies in a retry topic, so each entry begins with 0.
    pub(super) fn new(messages: &[PoppedMessage], is_orderly: bool) -> Self {
        let mut lists = Self::default();
        for of_queue in messages.chunk_by(|a, b| a.queue_id == b.queue_id) {
            let PoppedMessage { queue_id, offset, .. } = of_queue[0];
            push_entry(&mut lists.start_offsets, format_args!("0 {queue_id} {offset}"));
            push_entry(&mut lists.message_offsets, format_args!("0 {queue_id} {offset}"));
            for message in &of_queue[1..] {
                lists.message_offsets.extend([",", itoa::Buffer::new().format(message.offset)]);
            }
            if is_orderly {
                for PoppedMessage { offset, retry_count, .. } in of_queue.iter().filter(|it| it.retry_count > 0) {
                    push_entry(&mut lists.order_counts, format_args!("0 qo{queue_id}%{offset} {retry_count}"));
                }
                let least = of_queue.iter().map(|message| message.retry_count).min().unwrap_or(0);
                push_entry(&mut lists.order_counts, format_args!("0 {queue_id} {least}"));
            }
        }
        lists
    }
}

fn push_entry(list: &mut String, entry: core::fmt::Arguments<'_>) {
    if !list.is_empty() {
        list.push(';');
    }
    list.write_fmt(entry).expect("a string takes all that is written to it");
}

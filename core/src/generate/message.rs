//! Messages: to send, in a batch, and as stored.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use arbitrary::Unstructured;

use super::value::{Generate, any, array, implement_arbitrary, implement_both, one_of, up_to};
use crate::message::{BatchEntry, Message, Properties, PropertiesBuf, Queue, Record, SysFlag, name};

implement_both!(Message, PropertiesBuf, Queue);
implement_arbitrary!(BatchEntry<'a>, Record<'a>);

impl Generate<'_> for Message {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        let topic = topic(input);
        let body = Some(any::<&[u8]>(input)).filter(|body| !body.is_empty()).unwrap_or(b"x");
        let mut message = Self::new(topic, body.to_vec()).with_flag(any(input));
        for _ in 0..up_to(4, input) {
            let changed = match up_to(4, input) {
                0 => message.clone().with_tag(any(input)),
                1 => message.clone().with_key(any(input)),
                2 => message.clone().with_property(any(input), any(input)),
                3 => message.clone().with_delay_level(up_to(18, input)),
                _ => {
                    let digits = format!("{:032X}", u128::from_le_bytes(array(input)));
                    message.clone().with_unique_key(digits.parse().expect("32 hexadecimal digits are a key"))
                }
            };
            // A step that breaks a rule is left out.
            if changed.check(usize::MAX).is_ok() {
                message = changed;
            }
        }
        message
    }
}

impl Generate<'_> for PropertiesBuf {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        let pairs = any::<Vec<(&str, &str)>>(input).into_iter();
        pairs.filter(|(name, value)| Self::encodable(name) && Self::encodable(value)).collect()
    }
}

/// A view must borrow, so it is either one of a few usual strings or any text of the input.
impl<'a> Generate<'a> for Properties<'a> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        const USUAL: [&str; 5] = [
            "",
            "TAGS\x01paid",
            "UNIQ_KEY\x017F000001FC76CFC931074B5720840001\x02KEYS\x01a b\x02城市\x01杭州\x02",
            "RETRY_TOPIC\x01orders\x02DELAY\x013",
            "TRAN_MSG\x01true\x02PGROUP\x01shop\x02UNIQ_KEY\x017F000001FC76CFC931074B5720840002",
        ];
        Self::new(if up_to(3, input) == 3 { any(input) } else { one_of(&USUAL, input) })
    }
}

impl Generate<'_> for Queue {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        Self::new(topic(input), any::<String>(input), any(input))
    }
}

impl<'a> Generate<'a> for BatchEntry<'a> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        Self { flag: any(input), body: any(input), properties: any(input) }
    }
}

impl<'a> Generate<'a> for Record<'a> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        let born_host: SocketAddr = any(input);
        let store_host: SocketAddr = any(input);
        let sys_flag = any::<SysFlag>(input)
            .with(SysFlag::BORN_HOST_V6, born_host.is_ipv6())
            .with(SysFlag::STORE_HOST_V6, store_host.is_ipv6());
        Self {
            topic: topic(input),
            queue_id: any(input),
            queue_offset: any(input),
            log_offset: any(input),
            flag: any(input),
            sys_flag,
            born_ms: any(input),
            born_host,
            store_ms: any(input),
            store_host,
            reconsume_times: any(input),
            half_log_offset: any(input),
            body: any(input),
            properties: any(input),
        }
    }
}

impl Generate<'_> for SysFlag {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        Self(any(input))
    }
}

/// A topic that takes sends.
fn topic<'a>(input: &mut Unstructured<'a>) -> &'a str {
    let is_valid = |topic: &&str| name::check_topic(topic).is_ok() && !name::is_forbidden_topic(topic);
    Some(any(input)).filter(is_valid).unwrap_or("orders")
}

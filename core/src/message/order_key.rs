//! The key that keeps sends in order.

use alloc::string::String;

use super::java_hash;

/// Sends with equal keys go to one queue and are stored in call order.
///
/// A string or an integer converts to the key that Java's `SelectMessageQueueByHash` derives from a `String`, or from
/// the `Integer` or `Long` with the same bits. [`OrderKey::go`] agrees with the Go client instead. Keys whose hashes
/// collide count as equal, and serde writes only the hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct OrderKey(u32);

impl OrderKey {
    /// The key that the hash selector of Apache's Go client derives from a sharding key, on a 64-bit machine.
    pub fn go(key: &str) -> Self {
        // FNV-1a.
        Self(key.bytes().fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
    }

    /// Where the key falls in a list of `queues` queues, which is not empty.
    pub(crate) fn position(self, queues: u32) -> u32 {
        self.0 % queues
    }
}

impl From<i32> for OrderKey {
    fn from(key: i32) -> Self {
        // Java takes the remainder first and then drops the sign, which comes to the same.
        Self(key.unsigned_abs())
    }
}

impl From<i64> for OrderKey {
    fn from(key: i64) -> Self {
        Self::from((key ^ (key >> 32)) as i32)
    }
}

impl From<u32> for OrderKey {
    fn from(key: u32) -> Self {
        Self::from(key.cast_signed())
    }
}

impl From<u64> for OrderKey {
    fn from(key: u64) -> Self {
        Self::from(key.cast_signed())
    }
}

impl From<&str> for OrderKey {
    fn from(key: &str) -> Self {
        Self::from(java_hash(key))
    }
}

impl From<&String> for OrderKey {
    fn from(key: &String) -> Self {
        Self::from(key.as_str())
    }
}

impl From<String> for OrderKey {
    fn from(key: String) -> Self {
        Self::from(key.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::OrderKey;

    #[test]
    fn the_most_negative_java_hash_picks_the_queue_that_java_picks() {
        assert_eq!(OrderKey::from("polygenelubricants"), OrderKey::from(i32::MIN));
        assert_eq!(OrderKey::from(i32::MIN).position(3), 2);
    }

    #[test]
    fn integers_hash_as_in_java() {
        assert_eq!(OrderKey::from(-7).position(4), 3);
        assert_eq!(OrderKey::from(-1_i64), OrderKey::from(0));
        assert_eq!(OrderKey::from((5_i64 << 32) | 3), OrderKey::from(6));
        assert_eq!(OrderKey::from(u64::MAX - 6), OrderKey::from(-7_i64));
        assert_eq!(OrderKey::from(u32::MAX), OrderKey::from(i64::from(u32::MAX)));
    }

    #[test]
    fn go_keys_match_the_fnv_test_vectors() {
        assert_eq!(OrderKey::go("a"), OrderKey(0xe40c_292c));
        assert_eq!(OrderKey::go("foobar"), OrderKey(0xbf9c_f968));
    }
}

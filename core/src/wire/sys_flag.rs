//! The system bits that travel with a message.

use core::ops::BitOr;

/// The `sysFlag` of a send or a stored record. A pull's field of that name holds other bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SysFlag(pub i32);

impl SysFlag {
    /// The body is compressed.
    pub const COMPRESSED: Self = Self(0x1);
    /// The topic's filter type is `MULTI_TAG`.
    pub const MULTI_TAG: Self = Self(0x2);
    /// The bits that hold a [`TransactionState`].
    pub(crate) const TRANSACTION: Self = Self(0xC);
    /// A record's born host takes 16 address bytes.
    pub const BORN_HOST_V6: Self = Self(0x10);
    /// A record's store host takes 16 address bytes.
    pub const STORE_HOST_V6: Self = Self(0x20);
    /// The record belongs to a batch that a 5.x batch queue stores as one.
    pub(crate) const OF_BATCH: Self = Self(0x80);
    /// The record is such a batch, and its body is for the consumer to take apart.
    pub(crate) const PACKED_BATCH: Self = Self(0xC0);
    /// The bits that name a compression format.
    pub(crate) const CODEC: Self = Self(0x700);

    /// Whether every bit of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// This flag with the bits of `other` set or cleared.
    pub fn with(self, other: Self, set: bool) -> Self {
        Self(if set { self.0 | other.0 } else { self.0 & !other.0 })
    }

    /// Where the message stands in a transaction.
    pub fn transaction(self) -> TransactionState {
        match self.0 & Self::TRANSACTION.0 {
            0 => TransactionState::None,
            4 => TransactionState::Prepared,
            8 => TransactionState::Commit,
            _ => TransactionState::Rollback,
        }
    }

    /// This flag with its transaction bits replaced.
    pub(crate) fn with_transaction(self, state: TransactionState) -> Self {
        self.with(Self::TRANSACTION, false) | Self(state as i32)
    }
}

impl BitOr for SysFlag {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The transaction bits of a [`SysFlag`], and the decision in a request to end a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TransactionState {
    /// Not in a transaction; as a decision, "unknown".
    #[default]
    None = 0,
    /// A half message.
    Prepared = 4,
    /// Committed.
    Commit = 8,
    /// Rolled back.
    Rollback = 12,
}

//! Dead letters, and reading messages without a group.

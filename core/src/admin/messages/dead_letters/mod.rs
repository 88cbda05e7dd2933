//! A group's dead letters.

mod backlog;

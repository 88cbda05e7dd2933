//! Ogive's simulator, its scenarios for every runtime, and interop with Apache's programs.

pub mod apache;
mod call;

pub use call::call;
pub mod runtimes;

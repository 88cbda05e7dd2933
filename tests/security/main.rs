//! TLS, access control and limits, on servers and mocks that each test starts on loopback.

mod access;
mod faulty_server;
mod limits;
mod messages;
mod rights;
mod support;
mod tls;
mod version_1;

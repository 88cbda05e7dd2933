//! The headers that begin a response, and the gRPC status that ends it.

use tonic::Status;

use crate::http2::{Session, StreamId};

const HEAD: &[(&[u8], &[u8])] = &[(b":status", b"200"), (b"content-type", b"application/grpc")];

pub(super) fn begin(http2: &mut Session, id: StreamId) {
    http2.send_headers(id, HEAD);
}

/// Ends a response with the status OK.
pub(super) fn finish(http2: &mut Session, id: StreamId) {
    http2.end(id, &[(b"grpc-status", b"0")]);
}

/// Ends a response that has begun.
pub(super) fn fail(http2: &mut Session, id: StreamId, status: &Status) {
    end_with(http2, id, &[], status);
}

/// Ends a call that gets no response at all.
pub(super) fn refuse(http2: &mut Session, id: StreamId, status: &Status) {
    end_with(http2, id, HEAD, status);
}

fn end_with(http2: &mut Session, id: StreamId, head: &[(&[u8], &[u8])], status: &Status) {
    let mut trailers = Default::default();
    status.add_header(&mut trailers).expect("any text can be percent-encoded");
    let trailers = trailers.iter().map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes()));
    http2.end(id, &head.iter().copied().chain(trailers).collect::<Vec<_>>());
}

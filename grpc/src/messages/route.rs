//! Names, and where queues are.

/// A topic or a group.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Resource {
    #[prost(string, tag = 2)]
    pub(crate) name: String,
    /// The broker ignores it, as Apache's proxy does.
    #[prost(string, tag = 1)]
    pub(crate) namespace: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Endpoints {
    #[prost(int32, tag = 1)]
    pub(crate) scheme: i32,
    #[prost(message, repeated, tag = 2)]
    pub(crate) addresses: Vec<Address>,
}

pub(crate) mod scheme {
    pub(crate) const IPV4: i32 = 1;
    pub(crate) const IPV6: i32 = 2;
    pub(crate) const DOMAIN_NAME: i32 = 3;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Address {
    #[prost(string, tag = 1)]
    pub(crate) host: String,
    #[prost(int32, tag = 2)]
    pub(crate) port: i32,
}

/// Its id is left out, which makes it a master.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Broker {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(message, optional, tag = 3)]
    pub(crate) endpoints: Option<Endpoints>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct MessageQueue {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(int32, tag = 2)]
    pub(crate) id: i32,
    #[prost(int32, tag = 3)]
    pub(crate) permission: i32,
    #[prost(message, optional, tag = 4)]
    pub(crate) broker: Option<Broker>,
    #[prost(int32, repeated, tag = 5)]
    pub(crate) message_types: Vec<i32>,
}

pub(crate) mod permission {
    pub(crate) const NONE: i32 = 1;
    pub(crate) const READ: i32 = 2;
    pub(crate) const WRITE: i32 = 3;
    pub(crate) const READ_WRITE: i32 = 4;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Assignment {
    #[prost(message, optional, tag = 1)]
    pub(crate) queue: Option<MessageQueue>,
}

/// The name in a field that may be absent. The broker refuses an empty one.
pub(crate) fn name_of(resource: Option<Resource>) -> String {
    resource.unwrap_or_default().name
}

//! The answer to each request.

use alloc::format;
use alloc::string::{String, ToString};
use core::error::Error;
use core::time::Duration;

use serde::Serialize;

use super::key_values::ORDERED_TOPICS;
use super::registry::ProcessInfo;
use super::{NameServer, deflated, settings};
use crate::Now;
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::wire::commands::{
    BrokerData, BrokerHeartbeatRequest, BrokerIdentity, BrokerRequest, ClusterRequest, DataVersion,
    DataVersionResponse, DeleteRouteRequest, KeyValueRequest, NamespaceRequest, PartialRegistrations,
    RegisterBrokerRequest, RegisterBrokerResponse, Registration, RouteRequest, TopicRequest, TopicRoute,
};
use crate::wire::{Frame, RequestCode, ResponseCode, WriteFields, json};

/// Clients from Apache's 4.9.4 on are sent routes as standard JSON.
const STANDARD_JSON_VERSION: i32 = 401;

/// A failure's code and remark. Any error is a system error.
struct Refusal(ResponseCode, String);

impl<E: Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(ResponseCode::SYSTEM_ERROR, error.to_string())
    }
}

/// Each handler answers a success itself.
type Answered = Result<(), Refusal>;

impl NameServer {
    pub(super) fn answer(&mut self, now: Now, request: &IncomingRequest) {
        if let Err(Refusal(code, remark)) = self.dispatch(now, request.responder(), &request.frame) {
            self.endpoint.respond(request.responder(), Response::new(code, &remark));
        }
    }

    fn dispatch(&mut self, now: Now, to: Responder, frame: &Frame) -> Answered {
        let fields = &frame.fields;
        match frame.request_code() {
            RequestCode::GET_ROUTEINFO_BY_TOPIC => self.find_route(to, fields.parse()?),
            RequestCode::GET_BROKER_CLUSTER_INFO => self.reply_json(to, &self.registry.clusters()),
            RequestCode::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => self.reply_json(to, &self.registry.topics(None)),
            RequestCode::GET_SYSTEM_TOPIC_LIST_FROM_NS => self.reply_json(to, &self.registry.system_topics()),
            RequestCode::GET_TOPICS_BY_CLUSTER => {
                let ClusterRequest { cluster } = fields.parse()?;
                self.reply_json(to, &self.registry.topics(Some(cluster)))
            }
            RequestCode::GET_BROKER_MEMBER_GROUP => self.list_members(to, fields.parse()?),

            RequestCode::REGISTER_BROKER => self.register(now, to, frame),
            RequestCode::QUERY_DATA_VERSION => self.compare_version(now, to, frame),
            RequestCode::BROKER_HEARTBEAT => {
                let BrokerHeartbeatRequest { name, address } = fields.parse()?;
                self.registry.touch(now.monotonic, name, address);
                self.reply(to, &())
            }
            RequestCode::UNREGISTER_BROKER => {
                let BrokerIdentity { name, address, .. } = fields.parse()?;
                self.registry.unregister(name, address);
                self.reply(to, &())
            }

            RequestCode::REGISTER_TOPIC_IN_NAMESRV => {
                let TopicRequest { topic } = fields.parse()?;
                for queues in json::from_slice::<TopicRoute>(&frame.body)?.queues {
                    self.registry.add_topic(topic, queues)?;
                }
                self.reply(to, &())
            }
            RequestCode::DELETE_TOPIC_IN_NAMESRV => {
                let DeleteRouteRequest { topic, cluster } = fields.parse()?;
                self.registry.delete_topic(topic, cluster);
                self.reply(to, &())
            }
            RequestCode::WIPE_WRITE_PERM_OF_BROKER => self.set_writable(to, fields.parse()?, false),
            RequestCode::ADD_WRITE_PERM_OF_BROKER => self.set_writable(to, fields.parse()?, true),

            RequestCode::PUT_KV_CONFIG => {
                let KeyValueRequest { namespace, key, value } = fields.parse()?;
                self.saves.check_room()?;
                self.key_values.put(namespace, key, value.unwrap_or_default())?;
                self.reply_to_change(to)
            }
            RequestCode::GET_KV_CONFIG => {
                let KeyValueRequest { namespace, key, .. } = fields.parse()?;
                let value = self.key_values.get(namespace, key).ok_or_else(|| not_found("key", key))?.to_string();
                self.reply(to, &[("value", &*value)])
            }
            RequestCode::DELETE_KV_CONFIG => {
                let KeyValueRequest { namespace, key, .. } = fields.parse()?;
                self.saves.check_room()?;
                // A key that is gone may still be in the file, if its removal is not saved yet.
                let changed = self.key_values.delete(namespace, key) || !self.saves.is_idle();
                if changed { self.reply_to_change(to) } else { self.reply(to, &()) }
            }
            RequestCode::GET_KVLIST_BY_NAMESPACE => {
                let NamespaceRequest { namespace } = fields.parse()?;
                self.reply_json(to, &self.key_values.list(namespace).ok_or_else(|| not_found("namespace", namespace))?)
            }

            RequestCode::GET_NAMESRV_CONFIG => {
                let listing = settings::list(self.has_ordered_routes(), &self.config.limits);
                self.send(to, Response::success().with_body(listing))
            }
            RequestCode::UPDATE_NAMESRV_CONFIG => self.update_settings(to, &frame.body),
            _ => {
                self.endpoint.respond_unsupported(to);
                Ok(())
            }
        }
    }

    fn find_route(&mut self, to: Responder, request: RouteRequest<'_>) -> Answered {
        let Some(route) = self.route(request.topic) else {
            let cause = if self.registry.is_empty() { "no broker has registered" } else { "no broker has it" };
            // Applications search for the first words, which are Apache's.
            let remark = format!("No topic route info in name server for the topic: {:.255} ({cause})", request.topic);
            return Err(Refusal(ResponseCode::TOPIC_NOT_EXIST, remark));
        };
        let standard = to.request().version >= STANDARD_JSON_VERSION || request.standard_json == Some(true);
        let body = if standard { json::to_standard_vec(&route) } else { json::to_vec(&route) };
        self.send(to, Response::success().with_body(body))
    }

    fn register(&mut self, now: Now, to: Responder, frame: &Frame) -> Answered {
        let identity: BrokerIdentity<'_> = frame.fields.parse()?;
        let request: RegisterBrokerRequest<'_> = frame.fields.parse()?;
        let partial: PartialRegistrations = frame.fields.parse()?;
        let Registration { filter_servers, table } = registration(&request, frame)?;
        let info = ProcessInfo {
            grpc_entry: filter_servers.iter().map(String::as_str).find(|it| it.starts_with(Registration::GRPC_SCHEME)),
            identity,
            replication_address: request.replication_address,
            connection: to.connection(),
            timeout: request.timeout_ms.map_or(self.config.broker_timeout, Duration::from_millis),
        };
        self.registry.register(now.monotonic, &info, table)?;

        let is_slave = identity.id != BrokerData::MASTER_ID;
        let master = self.registry.process(identity.name, BrokerData::MASTER_ID).filter(|_| is_slave);
        let fields = RegisterBrokerResponse {
            master_address: master.map(|master| &*master.address),
            replication_address: master.and_then(|master| master.replication_address.as_deref()),
        };
        let ordered = self.key_values.list(ORDERED_TOPICS).map(|topics| json::to_vec(&topics)).unwrap_or_default();
        self.endpoint.respond(to, Response::success().with_fields(&(fields, partial)).with_body(ordered));
        Ok(())
    }

    fn compare_version(&mut self, now: Now, to: Responder, frame: &Frame) -> Answered {
        let BrokerIdentity { name, address, .. } = frame.fields.parse()?;
        let theirs: DataVersion = json::from_slice(&frame.body)?;
        let ours = self.registry.touch(now.monotonic, name, address).and_then(|process| process.version);
        let body = ours.map(|version| json::to_vec(&version)).unwrap_or_default();
        self.send(
            to,
            Response::success().with_fields(&DataVersionResponse { changed: ours != Some(theirs) }).with_body(body),
        )
    }

    fn list_members(&mut self, to: Responder, BrokerRequest { name }: BrokerRequest<'_>) -> Answered {
        #[derive(Serialize)]
        struct Members {
            #[serde(rename = "brokerMemberGroup")]
            broker: BrokerData,
        }
        let nobody = || BrokerData { name: name.into(), ..BrokerData::default() };
        self.reply_json(to, &Members { broker: self.registry.broker(name).unwrap_or_else(nobody) })
    }

    fn set_writable(&mut self, to: Responder, BrokerRequest { name }: BrokerRequest<'_>, writable: bool) -> Answered {
        let count = self.registry.set_writable(name, writable).to_string();
        self.reply(to, &[(if writable { "addTopicCount" } else { "wipeTopicCount" }, &*count)])
    }

    fn update_settings(&mut self, to: Responder, change: &[u8]) -> Answered {
        let Some(ordered_routes) = settings::parse_change(change)? else { return self.reply(to, &()) };
        self.saves.check_room()?;
        self.key_values.put(settings::NAMESPACE, settings::ORDERED_ROUTES, &ordered_routes.to_string())?;
        self.reply_to_change(to)
    }

    fn reply_to_change(&mut self, to: Responder) -> Answered {
        match self.saves.changed(to) {
            Some(to) => self.reply(to, &()),
            None => Ok(()),
        }
    }

    fn reply(&mut self, to: Responder, fields: &dyn WriteFields) -> Answered {
        self.send(to, Response::success().with_fields(fields))
    }

    fn reply_json(&mut self, to: Responder, body: &impl Serialize) -> Answered {
        self.send(to, Response::success().with_body(json::to_vec(body)))
    }

    fn send(&mut self, to: Responder, response: Response<'_>) -> Answered {
        self.endpoint.respond(to, response);
        Ok(())
    }
}

fn registration(request: &RegisterBrokerRequest<'_>, frame: &Frame) -> Result<Registration, Refusal> {
    let malformed = |remark| Refusal(ResponseCode::SYSTEM_ERROR, remark);
    if request.checksum.is_some_and(|checksum| checksum != 0 && checksum != Registration::checksum(&frame.body)) {
        Err(malformed("the registration does not match its bodyCrc32".into()))
    } else if frame.body.is_empty() {
        Ok(Registration::default())
    } else if request.compressed == Some(true) || deflated::is_zlib(&frame.body) {
        deflated::parse(frame.body.clone()).map(|table| Registration::new(table, None)).map_err(malformed)
    } else {
        Ok(json::from_slice(&frame.body)?)
    }
}

fn not_found(what: &str, name: &str) -> Refusal {
    Refusal(ResponseCode::QUERY_NOT_FOUND, format!("the key-value store has no {what} {name:.255}"))
}

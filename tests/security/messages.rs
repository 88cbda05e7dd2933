//! The rights that reading messages and handling dead letters take.

use ogive_tests::admin::{eventually, failure};
use ogive_tests::runtimes::{Tokio, block_on_tokio};
use ogive_tokio::admin::{AdminErrorKind, DeadLetterFilter, MessageQuery};
use ogive_tokio::{Admin, AdminConfig, Credentials, Message, Producer, ProducerConfig, ServerConfig};

use crate::support::{SECRET, account, save_rules, start};

const TOPIC: &str = "%DLQ%G";

#[test]
fn each_operation_takes_the_rights_that_the_manual_names() {
    let accounts = [
        account("root", "admin: true"),
        account("finder", r#"topicPerms: ["%DLQ%G=SUB"]"#),
        account("reader", r#"topicPerms: ["%DLQ%G=SUB"], groupPerms: [TOOLS_CONSUMER=SUB]"#),
        account("redriver", r#"topicPerms: ["%DLQ%G=PUB|SUB"], groupPerms: [TOOLS_CONSUMER=SUB, G=SUB]"#),
    ];
    let server = start(ServerConfig::default().access_rules(save_rules(format!("accounts:\n{}", accounts.concat()))));
    block_on_tokio(async {
        let config = ProducerConfig::new("P").name_servers(server.name_servers());
        let producer = Producer::start(config.credentials(Credentials::new("root", SECRET))).await.unwrap();
        for tag in ["first", "second"] {
            producer.ordered_by("k").send(Message::new(TOPIC, "x").with_tag(tag).with_key("k")).await.unwrap();
        }
        let admin = Admin::start(AdminConfig::new(server.name_servers())).await.unwrap();
        let second = || DeadLetterFilter::default().tag("second");

        admin.set_credentials(Credentials::new("finder", SECRET));
        let found = eventually::<Tokio, _>("the route", async || admin.find_by_key(TOPIC, "k").await.ok()).await;
        assert_eq!(found.len(), 2);
        assert_eq!(failure(admin.read(MessageQuery::new(TOPIC)).into_vec().await), Some(AdminErrorKind::Refused));

        admin.set_credentials(Credentials::new("reader", SECRET));
        assert_eq!(admin.read(MessageQuery::new(TOPIC)).into_vec().await.unwrap(), found);
        assert_eq!(admin.list_dead_letters("G", second()).into_vec().await.unwrap().len(), 1);
        assert_eq!(failure(admin.purge_dead_letters("G", second()).finish().await), Some(AdminErrorKind::Refused));
        assert_eq!(failure(admin.redrive_dead_letters("G", second()).finish().await), Some(AdminErrorKind::Refused));

        admin.set_credentials(Credentials::new("redriver", SECRET));
        assert_eq!(admin.redrive_dead_letters("G", second()).finish().await.unwrap().removed, 1);
        admin.set_credentials(Credentials::new("reader", SECRET));
        assert_eq!(admin.purge_dead_letters("G", DeadLetterFilter::default()).finish().await.unwrap().removed, 1);
    });
}

//! An operator's day with `mqadmin`.

use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::json;

use super::{Java, Message, Mode, Sent, Version, scratch_dir, unique_name};

/// Runs the `mqadmin` commands for topics, groups, brokers, queries and offsets, and panics at a wrong output.
///
/// The cluster must have one broker with the settings of [`super::BrokerConfig::new`].
pub fn check_mqadmin(java: &Java) {
    let operator = Operator { java, name: unique_name("admin") };
    let broker = operator.creates_a_topic_and_a_group();
    operator.looks_at_the_cluster(&broker);
    operator.changes_a_setting(&broker);

    let messages = ["a", "b", "c"].map(|key| Message::new(&operator.name, key).tag("tag").keys(&[key]).order_key(1));
    let sent = java.send(Mode::Sync, &messages);
    let (client, consumer) = java.open::<String>(json!({ "tool": "consume", "topic": operator.name, "count": 3 }));
    operator.watches_a_consumer(&client);
    operator.finds_a_message(&sent[1], &client);
    drop(consumer);

    operator.rewinds_a_stopped_group();
    operator.deletes_the_topic();
}

/// Runs the commands for figures, exports and upkeep, where Ogive's broker answers sooner than Apache's or otherwise.
///
/// The cluster must have one broker on a new data directory, with the settings of [`super::BrokerConfig::new`].
pub fn check_mqadmin_upkeep(java: &Java, broker: &str) {
    let operator = Operator { java, name: unique_name("upkeep") };
    if java.version == Version::V5 {
        operator.applies_lists(broker);
        operator.expect(&format!("haStatus -b {broker}"), &["#SlaveNum 0\n"]);
    }
    operator.change("updateTopic -c DefaultCluster -t $name -r 2 -w 2", "success.");
    java.send(Mode::Sync, &["a", "b", "c"].map(|body| Message::new(&operator.name, body).tag("a").order_key(1)));
    let _consumer = java.keep_consuming(&operator.name, 3);
    operator.reads_figures(broker);
    operator.exports();

    for command in ["cleanExpiredCQ", "cleanUnusedTopic", "deleteExpiredCommitLog"] {
        operator.change(&format!("{command} -b {broker}"), "success");
    }
    operator.change("updateNamesrvConfig -k orderMessageEnable -v true", "success");
    operator.expect("getNamesrvConfig", &["\norderMessageEnable = true\n"]);
}

struct Operator<'a> {
    java: &'a Java,
    /// Of the topic, and of the group. In commands and outputs it is written `$name`.
    name: String,
}

impl Operator<'_> {
    /// Returns the address of the broker.
    fn creates_a_topic_and_a_group(&self) -> String {
        let created = self.change("updateTopic -c DefaultCluster -t $name -r 2 -w 2", "success.");
        let broker = word_after(&created, "create topic to");
        let route = [broker, r#""readQueueNums":2"#, r#""writeQueueNums":2"#, r#""perm":6"#];
        self.expect("topicRoute -t $name", &route);
        self.expect("topicList", &["\n$name\n", "\nTBW102\n"]);

        self.change("updateTopic -c DefaultCluster -t $name-ordered -r 3 -w 3 -o true", "orderConf=[broker-a:3]");
        self.expect("updateOrderConf -m get -t $name-ordered", &["orderConf=[broker-a:3]"]);

        self.change("updateSubGroup -c DefaultCluster -g $name -r 5", &format!("group to {broker} success."));
        broker.to_owned()
    }

    fn looks_at_the_cluster(&self, broker: &str) {
        let status = self.expect("brokerStatus -c DefaultCluster", &[&format!("{broker} brokerVersionDesc : V")]);
        let version = word_after(&status, "brokerVersionDesc :");
        self.expect("clusterList", &[&format!("DefaultCluster broker-a 0 {broker} {version} ")]);
        self.expect("clusterList -m", &["DefaultCluster broker-a 0 0 "]);
    }

    fn changes_a_setting(&self, broker: &str) {
        self.change(&format!("updateBrokerConfig -b {broker} -k fileReservedTime -v 96"), "config success");
        self.expect(&format!("getBrokerConfig -b {broker}"), &["\nfileReservedTime = 96\n"]);
    }

    fn watches_a_consumer(&self, client: &str) {
        let release = match self.java.version {
            Version::V4 => "4.9.8".to_owned(),
            _ => std::env::var("OGIVE_APACHE_5").unwrap_or_else(|_| "5.3.3".to_owned()),
        };
        let version = format!("V{}", release.replace('.', "_"));
        let (host, _) = client.split_once('@').expect("a client id starts with its host");
        self.expect("topicStatus -t $name", &["broker-a 0 0 0\n", "broker-a 1 0 3 2"]);
        self.expect("topicList -c", &["DefaultCluster $name $name\n"]);
        self.expect("consumerConnection -g $name", &[client, &format!("JAVA {version}"), "\n$name *\n"]);
        self.expect("consumerProgress", &[&format!("\n$name 1 {version} PUSH CLUSTERING")]);
        self.expect("consumerProgress -g $name", &["$name broker-a 0 0 0 0", "$name broker-a 1 3 3 0", "Total: 0"]);
        self.expect("consumerProgress -g $name -s true", &[&format!("$name broker-a 1 3 3 {host} 0")]);
    }

    fn finds_a_message(&self, message: &Sent, client: &str) {
        let (id, offset_id) = (&message.id, &message.receipt.as_ref().expect("a sync send").offset_id);
        self.expect("queryMsgByKey -t $name -k b", &[&format!("\n{id} 1 1")]);

        let topic = if self.java.version == Version::V5 { "-t $name" } else { "" };
        for query in [format!("queryMsgById {topic} -i {offset_id}"), format!("queryMsgByUniqueKey -t $name -i {id}")] {
            let track = "consumerGroup=$name, trackType=CONSUMED,";
            let found = self.expect(&query, &["Topic: $name", "Tags: [tag]", "Queue Offset: 1", id, track]);
            let body = word_after(&found, "Message Body Path:");
            assert_eq!(fs::read(body).expect("read the saved body"), b"b");
            fs::remove_file(body).expect("delete the saved body");
        }

        // Given a unique key, this form would read it as an offset id and dial whatever address it seems to hold.
        self.change(&format!("queryMsgByUniqueKey -t $name -i {offset_id} -g $name -d {client}"), "CR_SUCCESS");
    }

    fn rewinds_a_stopped_group(&self) {
        self.expect("consumerProgress", &["\n$name 0 OFFLINE"]);
        self.change("resetOffsetByTime -g $name -t $name -s 1", "\nbroker-a 1 ");
        self.expect("consumerProgress -g $name", &["$name broker-a 1 3 0 3", "Diff Total: 3"]);
    }

    fn deletes_the_topic(&self) {
        self.change("deleteTopic -c DefaultCluster -t $name", "from NameServer success.");
        let refusal = self.run("topicRoute -t $name").expect_err("the topic has no route");
        assert!(refusal.contains("CODE: 17"), "{refusal}");
    }

    fn applies_lists(&self, broker: &str) {
        let file = scratch_dir().join("list.json");
        let name = format!("{}-listed", self.name);
        let topic = json!({ "topicName": name, "readQueueNums": 3, "attributes": { "+message.type": "FIFO" } });
        let group = json!({ "groupName": name, "retryMaxTimes": 7 });
        for (command, entry) in [("updateTopicList", topic), ("updateSubGroupList", group)] {
            fs::write(&file, json!([entry]).to_string()).expect("write the list");
            self.change(&format!("{command} -b {broker} -f {}", file.display()), "success");
        }
        self.expect("topicRoute -t $name-listed", &[r#""readQueueNums":3"#]);
        self.expect("getConsumerConfig -g $name-listed", &["retryMaxTimes = 7\n"]);
    }

    fn reads_figures(&self, broker: &str) {
        self.expect(&format!("brokerConsumeStats -b {broker}"), &["$name $name broker-a 1 3 3 0 ", "Diff Total: 0"]);
        self.expect("statsAll -t $name", &["\n$name $name 0 ", " 3 3\n"]);
        self.expect("queryCq -t $name -q 1 -i 2 -g $name", &["max: 3, min: 0", "idx: 2", "tagsCode=97", "eval=true"]);
        self.expect(&format!("producer -b {broker}"), &["(CLIENT_INNER_PRODUCER)", "remoteIP=/127.0.0.1:"]);
    }

    fn exports(&self) {
        let folder = scratch_dir();
        for (command, file, piece) in [
            ("exportConfigs", "configs.json", r#""brokerName":"broker-a""#),
            ("exportMetrics", "metrics.json", r#""messageAverageSize":""#),
            ("exportMetadata", "metadata.json", &self.name),
        ] {
            self.change(&format!("{command} -c DefaultCluster -f {}", folder.display()), "success");
            let exported = fs::read_to_string(folder.join(file)).expect("read the export");
            assert!(exported.contains(piece), "{exported}");
        }
    }

    /// Runs a command once. It must succeed and print `piece`.
    fn change(&self, command: &str, piece: &str) -> String {
        self.attempt(command, &[piece]).unwrap_or_else(|complaint| panic!("{complaint}"))
    }

    /// Repeats a command that changes nothing until it succeeds and prints all the `pieces`.
    fn expect(&self, command: &str, pieces: &[&str]) -> String {
        let start = Instant::now();
        loop {
            match self.attempt(command, pieces) {
                Ok(output) => return output,
                Err(complaint) => assert!(start.elapsed() < Duration::from_secs(60), "{complaint}"),
            }
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn attempt(&self, command: &str, pieces: &[&str]) -> Result<String, String> {
        let output = self.run(command).map_err(|printed| format!("mqadmin {command} failed:\n{printed}"))?;
        match pieces.iter().find(|piece| !output.contains(&piece.replace("$name", &self.name))) {
            Some(piece) => Err(format!("mqadmin {command} did not print {piece:?} for {}:{output}", self.name)),
            None => Ok(output),
        }
    }

    /// The output has single spaces between words, and a newline on both sides of each line.
    fn run(&self, command: &str) -> Result<String, String> {
        let output = self.java.try_mqadmin(&command.replace("$name", &self.name))?;
        let lines: Vec<_> = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        Ok(format!("\n{}\n", lines.join("\n")))
    }
}

fn word_after<'a>(text: &'a str, label: &str) -> &'a str {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.unwrap_or_else(|| panic!("no {label:?} in {text}"))
}

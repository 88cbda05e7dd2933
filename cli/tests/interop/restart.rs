//! Apache's Java client against the real command.

use ogive_tests::ServerSetup;
use ogive_tests::apache::{Encoding, Java, Message, Mode, Version};

use crate::support::ogive;

#[test]
fn what_java_sent_in_every_mode_is_there_after_a_restart() {
    for (version, encoding) in [(Version::V4, Encoding::Json), (Version::V5, Encoding::Binary)] {
        let setup = ServerSetup::new(ogive);
        let java = Java::new(version, &setup.namesrv()).encoding(encoding);
        let mut server = setup.serve(&[]);
        let bodies = ["同步".as_bytes().to_vec(), vec![b'a'; 1 << 20], b"oneway".to_vec()];
        for (mode, body) in [Mode::Sync, Mode::Async, Mode::Oneway].into_iter().zip(&bodies) {
            let message = Message::new("from-java", body.clone()).tag("标签").keys(&["k"]).property("城市", "杭州");
            java.send(mode, &[message]);
        }
        let mut before = java.read("from-java", 3);
        assert!(server.stop().success());

        let _server = setup.serve(&[]);
        let mut after = java.read("from-java", 3);
        for read in [&mut before, &mut after] {
            read.sort_by_key(|stored| stored.log_offset);
        }
        assert!(after == before && after.iter().map(|stored| &stored.body).eq(&bodies));
        assert!(
            after.iter().all(|stored| stored.tag.as_deref() == Some("标签") && stored.properties["城市"] == "杭州")
        );
    }
}

//! The checks that judge Ogive's gRPC must pass on Apache's proxy.

use ogive_tests::apache::{BrokerConfig, LocalProxy};
use serde_json::json;

use super::{ACCOUNT, JAVA, PYTHON, Questions, RAW, RAW_CHECKS, check_sdk, signed};

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn the_java_sdk_works() {
    check_sdk(LocalProxy::shared(), JAVA, |_| Questions::new());
}

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn the_python_sdk_works() {
    check_sdk(LocalProxy::shared(), PYTHON, |_| Questions::new());
}

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn raw_calls_get_the_codes_of_the_table() {
    LocalProxy::shared().prepare(RAW, &RAW_CHECKS).run();
}

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn signatures_are_checked() {
    // The broker keeps the users, and the proxy asks it.
    let settings = json!({
        "authenticationEnabled": true,
        "authenticationMetadataProvider": "org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider",
    });
    let users = "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider";
    let config = BrokerConfig::new()
        .set("authenticationMetadataProvider", users)
        .set("initAuthenticationUser", json!({ "username": ACCOUNT[0], "password": ACCOUNT[1] }));
    let proxy = LocalProxy::start(settings, config);
    for program in [JAVA, PYTHON] {
        signed(proxy.server().prepare(program, &["normal", "wrong_secret"])).run();
    }
}

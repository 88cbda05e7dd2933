//! The checks that judge Ogive's broker must pass on Apache's.

use ogive_tests::apache::{
    Cluster, Encoding, Java, Version, check_applications, check_applications_except, check_cpp_client, check_go_client,
    check_mqadmin,
};

fn java(version: Version) -> Java {
    Java::new(version, Cluster::shared(version).namesrv())
}

#[test]
fn java_applications_run_on_apache_4() {
    check_applications(&java(Version::V4));
}

#[test]
fn java_applications_run_on_apache_5() {
    // Its client gives a batch an id of its own, which its broker stores in place of each message's.
    check_applications_except(&java(Version::V5).encoding(Encoding::Binary), &["batch_ids"]);
}

#[test]
fn mqadmin_works_on_apache_4() {
    check_mqadmin(&java(Version::V4));
}

#[test]
fn mqadmin_works_on_apache_5() {
    check_mqadmin(&java(Version::V5));
}

#[test]
fn the_go_client_works_on_apache() {
    for version in Version::ALL {
        check_go_client(Cluster::shared(version).namesrv());
    }
}

#[test]
fn the_cpp_client_works_on_apache() {
    for version in Version::ALL {
        check_cpp_client(Cluster::shared(version).namesrv());
    }
}

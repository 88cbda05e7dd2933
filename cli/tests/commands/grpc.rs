//! Which port `ogive serve` takes for gRPC.

use std::net::{TcpListener, TcpStream};

use ogive_tests::ServerSetup;
use ogive_tests::apache::{Port, Process};

use crate::support::ogive;

#[test]
fn it_goes_on_without_the_default_port() {
    // If this fails, another program has the port, which serves as well.
    let _taken = TcpListener::bind("127.0.0.1:8081");
    let mut server = Process::spawn("ogive serve", ServerSetup::new(ogive).command().env_remove("OGIVE_NO_GRPC"));
    server.wait_for_output(ServerSetup::READY);
    let output = server.output();
    let warning = output.lines().find(|line| line.contains("WARN") && line.contains("127.0.0.1:8081"));
    // Scripts wait for the word "ready", which the system's "Address already in use" has too.
    assert!(warning.is_some_and(|line| !line.contains("ready")) && !output.contains("grpc="), "{output}");
}

#[test]
fn servers_on_free_ports_each_serve_grpc() {
    let mut command = ogive();
    command.args(["serve", "--memory", "--port", "0", "--namesrv-port", "0"]).env_remove("OGIVE_NO_GRPC");
    for server in &mut [(); 2].map(|()| Process::spawn("ogive serve", &command)) {
        server.wait_for_output(ServerSetup::READY);
        let output = server.output();
        assert!(output.contains("grpc=127.0.0.1:") && !output.contains("WARN"), "{output}");
    }
}

#[test]
fn it_needs_a_port_that_was_asked_for() {
    let port = Port::reserve();
    let flags = ["--grpc-port", &port.number().to_string()];
    let (first, second) = (ServerSetup::new(ogive), ServerSetup::new(ogive));
    let server = first.serve(&flags);
    let output = server.output();
    assert!(output.contains(&format!("grpc={}", port.address())) && output.contains("made-up certificate"), "{output}");
    TcpStream::connect(port.address()).unwrap();

    let mut refused = Process::spawn("ogive serve", second.command().args(flags));
    assert!(refused.wait().code() == Some(1) && refused.output().contains("grpcServerPort"), "{}", refused.output());
}

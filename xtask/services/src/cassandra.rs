//! One node, without keyspaces.

use anyhow::Result;

use crate::Service::Cassandra;
use crate::{Node, install};

pub const ADDRESS: &str = "127.0.0.1:19042";
const OPENS: [&str; 16] = [
    "java.base/java.io",
    "java.base/java.lang",
    "java.base/java.lang.module",
    "java.base/java.lang.reflect",
    "java.base/java.nio",
    "java.base/java.util",
    "java.base/java.util.concurrent",
    "java.base/java.util.concurrent.atomic",
    "java.base/jdk.internal.loader",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.ref",
    "java.base/jdk.internal.reflect",
    "java.base/sun.nio.ch",
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "java.rmi/sun.rmi.registry",
    "jdk.management/com.sun.management.internal",
];

pub(crate) fn install() -> Result<()> {
    install::maven(Cassandra, &["org.apache.cassandra:cassandra-all:5.0.9"])
}

pub(crate) fn nodes() -> Vec<Node> {
    let command = |node: &Node| {
        let (lib, folder) = (Cassandra.programs().join("lib"), node.folder().display().to_string());
        let mut command = install::jvm(&lib, "768m", &OPENS);
        command.arg(format!("-javaagent:{}", lib.join("jamm-0.4.0.jar").display()));
        command.args([
            format!("-Dcassandra.config=file://{folder}/cassandra.yaml"),
            format!("-Dcassandra.storagedir={folder}"),
        ]);
        command.args(["-Dlogback.configurationFile=logback.xml", "-Dcassandra-foreground=yes"]);
        command.args([
            "-Dcassandra.skip_wait_for_gossip_to_settle=0",
            "org.apache.cassandra.service.CassandraDaemon",
        ]);
        Ok(command)
    };
    vec![Node { service: Cassandra, number: 0, port: 19_042, command }]
}

pub(crate) fn set_up() -> Result<()> {
    let settings = [
        "cluster_name: heyday",
        "num_tokens: 1",
        "partitioner: org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch: SimpleSnitch",
        "commitlog_sync: batch",
        "listen_address: 127.0.0.1",
        "rpc_address: 127.0.0.1",
        "storage_port: 17100",
        "native_transport_port: 19042",
        "seed_provider: [{class_name: org.apache.cassandra.locator.SimpleSeedProvider, parameters: [{seeds: '127.0.0.1:17100'}]}]",
    ];
    let log = r#"<configuration><appender name="all" class="ch.qos.logback.core.ConsoleAppender">
        <encoder><pattern>%level %msg%n</pattern></encoder></appender>
        <root level="WARN"><appender-ref ref="all"/></root></configuration>"#;
    let folder = nodes()[0].folder();
    std::fs::write(folder.join("logback.xml"), log)?;
    Ok(std::fs::write(folder.join("cassandra.yaml"), settings.join("\n"))?)
}

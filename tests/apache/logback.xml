<?xml version="1.0" encoding="UTF-8"?>
<!-- Errors go to standard error, past System.err, where they would mix with what mqadmin prints. -->
<configuration>
  <appender name="errors" class="ch.qos.logback.core.FileAppender">
    <file>/dev/stderr</file>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level %logger: %msg%n%ex{3}</pattern>
    </encoder>
  </appender>
  <root level="ERROR">
    <appender-ref ref="errors"/>
  </root>
</configuration>

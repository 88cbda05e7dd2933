<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists the jars of the application beside it. Nothing is built with Maven. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ogive</groupId>
  <artifactId>spring-application</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <build>
    <directory>${ogive.output}</directory>
  </build>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>2.3.6</version>
    </dependency>
  </dependencies>
</project>

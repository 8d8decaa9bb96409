<!-- The jars that run a Pulsar broker. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>multibinder.dev</groupId>
  <artifactId>pulsar-broker-jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <pulsar.version>4.2.4</pulsar.version>
  </properties>
  <!-- Without its parent's pinned versions, Maven picks libraries that the broker was not built against. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
  </dependencies>
</project>

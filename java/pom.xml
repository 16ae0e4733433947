<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>netgraph.deploy</groupId>
  <artifactId>netgraph-deploy</artifactId>
  <version>0.3.0</version>
  <name>netgraph-deploy</name>
  <description>Runs DraftZero's and MageZero's graph network inside the JVM</description>
  <licenses>
    <license>
      <name>MIT</name>
    </license>
  </licenses>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- XMage builds for Java 8. -->
    <maven.compiler.release>8</maven.compiler.release>
    <!-- The last release with no telemetry uploader. A library cannot set the variable that disables it. -->
    <onnxruntime.version>1.28.0</onnxruntime.version>
    <!-- `make test-java` enables the tests, and exports the bundle that the full-size ones need. -->
    <skipTests>true</skipTests>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.microsoft.onnxruntime</groupId>
      <artifactId>onnxruntime</artifactId>
      <version>${onnxruntime.version}</version>
    </dependency>
    <dependency>
      <!-- JUnit 6 requires Java 17, and -Djvm= must be able to run the tests on Java 8. -->
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.14.5</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.15.0</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <!-- For the server tests' Java client. -->
      <groupId>org.msgpack</groupId>
      <artifactId>msgpack-core</artifactId>
      <version>0.9.12</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>netgraph-deploy</finalName>
    <resources>
      <resource>
        <directory>../src/netgraph_deploy/schema</directory>
        <targetPath>netgraph/deploy/internal</targetPath>
        <includes>
          <include>limits.properties</include>
        </includes>
      </resource>
    </resources>
    <testResources>
      <testResource>
        <directory>../tests/data</directory>
        <includes>
          <include>bundle-v*/model.onnx</include>
        </includes>
      </testResource>
    </testResources>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.5.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.16.0</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all,-options,-classfile,-try</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.6.1</version>
        <configuration>
          <!-- With the heap touched at the start, only native growth shows in resident memory.
               The optimising JIT compiler would take longer than it saves. Java 8 ignores the last option. -->
          <argLine>
            -Xms256m -Xmx256m -XX:+AlwaysPreTouch -XX:TieredStopAtLevel=1
            -XX:+IgnoreUnrecognizedVMOptions --enable-native-access=ALL-UNNAMED
          </argLine>
          <environmentVariables>
            <ORT_DISABLE_TELEMETRY>1</ORT_DISABLE_TELEMETRY>
          </environmentVariables>
        </configuration>
        <executions>
          <execution>
            <id>default-test</id>
            <configuration>
              <excludedGroups>memory</excludedGroups>
            </configuration>
          </execution>
          <execution>
            <!-- In its own JVM, since memory that other tests freed would absorb a leak. -->
            <id>memory-test</id>
            <goals>
              <goal>test</goal>
            </goals>
            <configuration>
              <groups>memory</groups>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.11.0</version>
        <executions>
          <execution>
            <phase>package</phase>
            <goals>
              <goal>copy-dependencies</goal>
            </goals>
            <configuration>
              <includeArtifactIds>onnxruntime,gson,msgpack-core</includeArtifactIds>
              <outputDirectory>${project.build.directory}/lib</outputDirectory>
              <stripVersion>true</stripVersion>
              <overWriteReleases>true</overWriteReleases>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.5.1</version>
        <configuration>
          <archive>
            <manifestEntries>
              <Main-Class>netgraph.deploy.tools.Check</Main-Class>
              <Class-Path>lib/onnxruntime.jar</Class-Path>
              <Enable-Native-Access>ALL-UNNAMED</Enable-Native-Access>
            </manifestEntries>
          </archive>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-install-plugin</artifactId>
        <version>3.2.0</version>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <!-- For tests/java: copies the oldest supported ONNX Runtime to target/oldest. -->
      <id>oldest-onnxruntime</id>
      <activation>
        <property>
          <name>onnxruntime.oldest</name>
        </property>
      </activation>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-dependency-plugin</artifactId>
            <executions>
              <execution>
                <id>copy-oldest</id>
                <phase>package</phase>
                <goals>
                  <goal>copy</goal>
                </goals>
                <configuration>
                  <artifactItems>
                    <artifactItem>
                      <groupId>com.microsoft.onnxruntime</groupId>
                      <artifactId>onnxruntime</artifactId>
                      <version>${onnxruntime.oldest}</version>
                    </artifactItem>
                  </artifactItems>
                  <outputDirectory>${project.build.directory}/oldest</outputDirectory>
                  <stripVersion>true</stripVersion>
                  <overWriteReleases>true</overWriteReleases>
                </configuration>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>

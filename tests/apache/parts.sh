# shellcheck shell=bash
# Sourced by the scripts beside it. Each part is installed on first use, and its function prints its directory.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
home=${OGIVE_APACHE_HOME:-$here/../../target/apache}
mkdir -p "$home"
home=$(cd "$home" && pwd)

# docs/compatibility.md names these three.
oldest=4.9.0
newest=5.5.1
java_sdk=5.2.2

grpc_java_sources=("$here"/java/Check.java "$here"/java/grpc/*.java)

fail() {
    echo "$0: $*" >&2
    exit 1
}

# need PROGRAM WHAT_TO_INSTALL
need() {
    command -v "$1" >/dev/null || fail "$1 is not on PATH: install $2"
}

# fingerprint FILE...: part of a directory's name, so that a changed source is built anew.
fingerprint() {
    cat "$@" | cksum | cut -d ' ' -f 1
}

# once NAME COMMAND...: runs COMMAND with a directory to fill as its last argument, unless it has succeeded before.
once() {
    local directory=$home/$1
    shift
    (
        flock 9
        [[ -e $directory/.complete ]] && exit
        rm -rf "$directory"
        mkdir "$directory"
        "$@" "$directory" >&2 9>&-
        touch "$directory/.complete"
    ) 9>"$directory.lock"
    echo "$directory"
}

# release VERSION PART: the number of the release that a version stands for.
release() {
    case $1 in
        # The 4.9.8 broker and name server could not be had from Maven, so those two are the release before.
        4) if [[ $2 == client ]]; then echo 4.9.8; else echo 4.9.7; fi ;;
        5) echo "${OGIVE_APACHE_5:-5.3.3}" ;;
        oldest) echo "$oldest" ;;
        newest) echo "$newest" ;;
        [45].*.*) echo "$1" ;;
        *) fail "the version is 4, 5, oldest, newest or the number of a release, not '$1'" ;;
    esac
}

# jars VERSION client|server|proxy
jars() {
    local release
    release=$(release "$1" "$2")
    need java "a JDK, 17 or later"
    once "$2-$release-$(fingerprint "$here/pom.xml")" download_jars "$2" "$release"
}

download_jars() {
    maven --activate-profiles "$1" -Drocketmq.version="$2" -DincludeScope=runtime -DoutputDirectory="$3" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
    # Our tools use fastjson 1, which Apache's newest client no longer brings.
    if [[ $1 == client ]] && ! compgen -G "$3/fastjson-1.*.jar" >/dev/null; then
        maven -Dartifact=com.alibaba:fastjson:1.2.83 -DoutputDirectory="$3" \
            org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy
    fi
}

# Two runs of Maven must not write to its local repository at once.
maven() {
    need mvn Maven
    MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" flock "$home/maven.lock" \
        mvn --batch-mode --quiet --file "${pom:-$here/pom.xml}" -Dogive.output="$home/maven" "$@"
}

# classes VERSION: our Java tools, compiled against that client.
classes() {
    local libraries
    libraries=$(jars "$1" client)
    once "classes-${libraries##*/}-$(fingerprint "$here"/java/*.java)" compile_classes "$libraries"
}

compile_classes() {
    compile "$1" "$2" "$here"/java/*.java
}

# compile LIBRARIES OUTPUT SOURCE...
compile() {
    need javac "a JDK, 17 or later"
    javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 -proc:none -Xlint:all,-path,-classfile -Werror \
        -cp "$1/*" -d "$2" "${@:3}"
}

# The class path of our checks on Apache's gRPC SDK for Java, which is one jar.
grpc_java() {
    local sdk classes
    need java "a JDK, 17 or later"
    sdk=$(once "grpc-java-$java_sdk" download_java_sdk)
    classes=$(once "classes-${sdk##*/}-$(fingerprint "${grpc_java_sources[@]}")" compile_grpc_java "$sdk")
    echo "$sdk/*:$classes"
}

download_java_sdk() {
    maven -Dartifact="org.apache.rocketmq:rocketmq-client-java:$java_sdk" -DoutputDirectory="$1" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy
}

compile_grpc_java() {
    compile "$1" "$2" "${grpc_java_sources[@]}"
}

go_client() {
    once "go-$(fingerprint "$here"/go/*)" build_go_client
}

build_go_client() {
    need go "Go, 1.22 or later"
    go build -C "$here/go" -buildvcs=false -o "$1/interop"
}

# Our checks on Apache's gRPC SDK for Go. They are vetted here and not by `lint`, since that compiles the SDK.
grpc_go() {
    once "grpc-go-$(fingerprint "$here"/grpc/go/*)" build_grpc_go
}

build_grpc_go() {
    need go "Go, 1.24 or later"
    go vet -C "$here/grpc/go"
    go build -C "$here/grpc/go" -buildvcs=false -o "$1/checks"
}

grpc_rust() {
    once "grpc-rust-$(fingerprint "$here"/grpc/rust/{Cargo.*,src/*})" build_grpc_rust
}

build_grpc_rust() {
    cargo build --quiet --locked --manifest-path "$here/grpc/rust/Cargo.toml" --target-dir "$1"
}

# node_packages FOLDER: a copy of the folder, with the packages that its lock file names.
node_packages() {
    once "node-$(fingerprint "$1"/*)" install_node_packages "$1"
}

install_node_packages() {
    need npm "Node.js, 20 or later"
    cp "$1"/* "$2"
    npm ci --prefix "$2" --ignore-scripts --no-audit --no-fund --silent
}

# python_packages REQUIREMENTS: a virtual environment with them.
python_packages() {
    once "python-$(fingerprint "$1")" install_python_packages "$1"
}

install_python_packages() {
    need python3 "Python, 3.10 or later"
    python3 -m venv "$2"
    "$2/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
}

# The class path of our application on the Spring starter.
spring_application() {
    local libraries classes sources=("$here"/java/Check.java "$here"/java/spring/*.java)
    libraries=$(once "spring-$(fingerprint "$here/java/spring/pom.xml")" download_spring)
    classes=$(once "classes-${libraries##*/}-$(fingerprint "${sources[@]}")" compile_spring "$libraries")
    echo "$libraries/*:$classes"
}

download_spring() {
    pom=$here/java/spring/pom.xml maven -DincludeScope=runtime -DoutputDirectory="$1" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
}

compile_spring() {
    compile "$1" "$2" "$here"/java/Check.java "$here"/java/spring/*.java
}

name: Release

# A tag makes a draft release with the binaries. A run by hand only keeps them as artifacts.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - if: runner.os == 'Linux'
        run: deploy/build
      - if: runner.os == 'macOS'
        run: cargo build --release --locked -p ogive --target "$TARGET"
      - name: Send a message through it
        timeout-minutes: 2
        run: |
          PATH=$PWD/target/$TARGET/release:$PATH
          ogive serve --memory --metrics 127.0.0.1:5557 &
          until curl --fail --silent http://127.0.0.1:5557/ready; do sleep 1; done
          ogive send -t release hello
          ogive consume -t release -g release --from first --count 1 | grep hello
          kill $!
          wait $!
      - run: tar -czf "ogive-$TARGET.tar.gz" LICENSE-APACHE LICENSE-MIT -C "target/$TARGET/release" ogive
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ogive-*.tar.gz

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum ogive-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag ogive-*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

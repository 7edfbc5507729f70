name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  image:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    container: rust:1.95-bookworm
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image
        run: hack/image "dist/ovn-netpol-$GITHUB_REF_NAME-$ARCH.oci.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: dist

  # The Linux programs are static, so that they run in any CI image. On macOS only the commands are of use.
  program:
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin-amd64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - name: Build the program
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --release --locked --target "$TARGET"
          cp "target/$TARGET/release/ovn-netpol" .
      - name: Check that it is static
        if: runner.os == 'Linux'
        run: test "$(readelf --program-headers ovn-netpol | grep -c INTERP)" = 0
      - name: Check that it answers, and that the tag is its version
        run: |
          ./ovn-netpol explain -f examples/shop --from shop/api --to shop/db --port 5432
          test "$(./ovn-netpol --version)" = "ovn-netpol ${GITHUB_REF_NAME#v}"
      - name: Pack it under both its names
        run: |
          mkdir dist
          ln -s ovn-netpol kubectl-netpol
          tar -czf "dist/ovn-netpol-$GITHUB_REF_NAME-$PLATFORM.tar.gz" ovn-netpol kubectl-netpol LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: program-${{ matrix.platform }}
          path: dist

  publish:
    needs: [test, image, program]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Log in
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Publish the images
        run: |
          for arch in amd64 arm64; do
            skopeo copy "oci-archive:dist/ovn-netpol-$GITHUB_REF_NAME-$arch.oci.tar" "docker://$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the chart, with the addresses of the image and the runbook
        run: |
          sed -i -e "s|repository: ovn-netpol|repository: $IMAGE|" \
            -e "s|runbookUrl: |&$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/|" manifests/chart/values.yaml
          helm package manifests/chart --destination dist
          helm push "dist/ovn-netpol-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the files and their checksums
        working-directory: dist
        run: |
          sha256sum ovn-netpol-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ovn-netpol-* SHA256SUMS

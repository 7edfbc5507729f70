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

  build:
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
      - name: Build the program and its image
        run: hack/image "dist/ovn-netpol-$GITHUB_REF_NAME-$ARCH.oci.tar"
      - name: Check that the tag is the program's version
        run: test "$(target/release/ovn-netpol --version)" = "ovn-netpol ${GITHUB_REF_NAME#v}"
      - name: Pack the program under both its names
        run: |
          cp target/release/ovn-netpol .
          ln -s ovn-netpol kubectl-netpol
          tar --create --gzip --file "dist/ovn-netpol-$GITHUB_REF_NAME-linux-$ARCH.tar.gz" ovn-netpol kubectl-netpol LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: [test, build]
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

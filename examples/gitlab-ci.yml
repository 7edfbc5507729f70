# A gate for merge requests. Set the three variables, and add the job to your .gitlab-ci.yml.
network-policy:
  image: buildpack-deps:stable-scm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    RELEASES: https://github.com/OWNER/ovn-netpol/releases/download
    VERSION: v0.2.0
    MANIFESTS: deploy
  script:
    - |
      work=$(mktemp -d)
      archive=ovn-netpol-$VERSION-linux-amd64.tar.gz
      curl -fsSL --output-dir "$work" -O "$RELEASES/$VERSION/$archive" -O "$RELEASES/$VERSION/SHA256SUMS"
      (cd "$work" && sha256sum --check --ignore-missing SHA256SUMS && tar -xzf "$archive" ovn-netpol) || exit 2
      git fetch --quiet --depth 1 origin "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
      git worktree add --quiet --force --detach "$work/base" "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
      [ -e "$work/base/$MANIFESTS" ] || mkdir -p "$work/base/$MANIFESTS"
      failed=0
      "$work/ovn-netpol" diff "$work/base/$MANIFESTS" "$MANIFESTS" -o html >network-policy.html || true
      "$work/ovn-netpol" diff "$work/base/$MANIFESTS" "$MANIFESTS" --fail-on opened || failed=1
      "$work/ovn-netpol" test -f "$MANIFESTS" -o junit >network-policy.xml || failed=1
      "$work/ovn-netpol" lint -f "$MANIFESTS" || failed=1
      exit $failed
  artifacts:
    when: always
    paths: [network-policy.html]
    reports:
      junit: network-policy.xml

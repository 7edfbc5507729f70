name: ovn-netpol gate
description: Fails a change that opens a connection, breaks a ConnectivityTest or has a lint finding
inputs:
  path:
    description: The file or folder of manifests, or a folder with a Kustomization
    required: true
  checks:
    description: Any of diff, test and lint, with spaces between
    default: diff test lint
  tests:
    description: A file or folder with more ConnectivityTests
  flags:
    description: Flags for each of the commands, such as --cni kube-ovn
  fail-on:
    description: What makes diff fail
    default: opened
  base:
    description: The commit that diff compares with
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  releases:
    description: Where the releases of ovn-netpol are. The default is the repository of this action
runs:
  using: composite
  steps:
    # The inputs go through the environment, so that none becomes a part of a script.
    - shell: bash
      env:
        RELEASES: ${{ inputs.releases || format('{0}/{1}/releases/download', github.server_url, github.action_repository) }}
      run: '"$GITHUB_ACTION_PATH/install" "$RELEASES" "$RUNNER_TEMP/ovn-netpol" && echo "$RUNNER_TEMP/ovn-netpol" >>"$GITHUB_PATH"'
    - shell: bash
      env:
        MANIFESTS: ${{ inputs.path }}
        CHECKS: ${{ inputs.checks }}
        TESTS: ${{ inputs.tests }}
        FLAGS: ${{ inputs.flags }}
        FAIL_ON: ${{ inputs.fail-on }}
        BASE: ${{ inputs.base }}
      run: '"$GITHUB_ACTION_PATH/check" | tee -a "$GITHUB_STEP_SUMMARY"'

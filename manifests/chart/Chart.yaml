apiVersion: v2
name: ovn-netpol
description: A Kubernetes controller that enforces network policy on OVN
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [ovn, networkpolicy, firewall]

# A small application: web calls api, api calls db, and Prometheus scrapes them.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: v1
kind: Namespace
metadata:
  name: monitoring
  labels:
    role: monitoring
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web, labels: {app: web}}
spec:
  nodeName: n1
  containers:
    - {name: web, image: web}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: api, labels: {app: api}}
spec:
  nodeName: n1
  containers:
    - name: api
      image: api
      ports:
        - {name: http, containerPort: 8080}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: db, labels: {app: db}}
spec:
  nodeName: n1
  containers:
    - {name: db, image: db}
---
apiVersion: v1
kind: Pod
metadata: {namespace: monitoring, name: prometheus, labels: {app: prometheus}}
spec:
  nodeName: n1
  containers:
    - {name: prometheus, image: prometheus}

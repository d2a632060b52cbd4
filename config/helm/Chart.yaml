apiVersion: v2
name: tidings
description: A self-hosted chat backend, as one pod on SQLite or as replicas on MySQL and Redis
version: 0.2.0
appVersion: "0.2.0"

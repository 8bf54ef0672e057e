apiVersion: v2
name: gputhrift
description: What a useful GPU-hour costs, and where the rest of the money goes
type: application
version: 0.1.0
appVersion: 0.1.0

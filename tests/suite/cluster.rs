//! Several replicas, and the services that they share.

mod balancer;
mod failover;
mod group_replication;
mod previous_release;
mod rabbitmq;
mod redis;
pub mod redis_outages;
mod repair;
mod replicas;
mod versions;

//! Puts each node into a group, in which it stays for as long as the store exists.
//!
//! New nodes fill their cluster's latest group in the order of their names. So a small fleet has one group, and the
//! nodes of a job tend to share one.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::LedgerChunk;
use gputhrift_model::telemetry::{clusters_agree, short_node_name};

use crate::database::{Database, Row, insert_rows, plain_text, select_any_of};
use crate::error::StoreError;
use crate::store::Store;

pub type GroupId = i64;

/// Holds what belongs to no node, such as reservations and pending work.
pub const COMMON_GROUP: GroupId = 0;
const NODES_PER_GROUP: i64 = 64;
/// PostgreSQL cannot index long text. Names that differ only after this many characters share a group.
const LONGEST_KEY: usize = 200;

/// A cluster, and a node's name without its domain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NodeKey {
    cluster: String,
    name: String,
}

/// The nodes that need a group. Each has the lowest UUID of its GPUs, or an empty one.
#[derive(Default)]
pub(crate) struct NodeList(BTreeMap<NodeKey, String>);

/// A row of `gputhrift_nodes`.
#[derive(Clone, PartialEq)]
struct Member {
    cluster: String,
    group: GroupId,
    uuid: String,
}

/// The rows for some names. Several clusters may have a node of one name, and these are in the order of their arrival.
pub(crate) struct NodeGroups(BTreeMap<String, Vec<Member>>);

fn key_text(text: &str) -> String {
    plain_text(text).chars().take(LONGEST_KEY).collect()
}

impl NodeKey {
    fn new(cluster: &str, node: &str) -> Self {
        Self { cluster: plain_text(cluster), name: key_text(&short_node_name(node)) }
    }
}

impl NodeList {
    pub fn of(chunk: &LedgerChunk) -> Self {
        let mut list = Self::default();
        for card in chunk.cards.iter().map(|record| &record.card) {
            let lowest = list.add(&card.cluster, &card.node);
            if !card.uuid.is_empty() && (lowest.is_empty() || card.uuid < *lowest) {
                *lowest = key_text(&card.uuid);
            }
        }
        for node in chunk.roster.nodes.iter().chain(chunk.roster.history.iter().map(|state| &state.node)) {
            list.add(&node.cluster, &node.name);
        }
        list
    }

    pub fn add(&mut self, cluster: &str, node: &str) -> &mut String {
        self.0.entry(NodeKey::new(cluster, node)).or_default()
    }

    /// The groups of other nodes that had these nodes' GPUs. A node may have been stored under another name before.
    pub fn former_groups(&self, database: &mut dyn Database) -> Result<BTreeSet<GroupId>, StoreError> {
        let uuids = self.0.values().filter(|uuid| !uuid.is_empty()).map(|uuid| uuid.as_str().into());
        let statement = "SELECT cluster, name, group_id FROM gputhrift_nodes WHERE uuid";
        let mut groups = BTreeSet::new();
        for row in select_any_of(database, statement, uuids.collect())? {
            let key = NodeKey { cluster: row[0].text(), name: row[1].text() };
            // The row may name a cluster that this update does not.
            if !self.0.contains_key(&key) && !self.0.contains_key(&NodeKey { cluster: String::new(), ..key }) {
                groups.insert(row[2].integer()?);
            }
        }
        Ok(groups)
    }
}

impl NodeGroups {
    pub fn read(database: &mut dyn Database, nodes: &NodeList) -> Result<Self, StoreError> {
        let names: BTreeSet<&str> = nodes.0.keys().map(|key| key.name.as_str()).collect();
        let statement = "SELECT name, arrival, cluster, group_id, uuid FROM gputhrift_nodes WHERE name";
        let mut rows = select_any_of(database, statement, names.into_iter().map(Into::into).collect())?;
        rows.sort();
        let mut known: BTreeMap<String, Vec<Member>> = BTreeMap::new();
        for row in rows {
            let member = Member { cluster: row[2].text(), group: row[3].integer()?, uuid: row[4].text() };
            known.entry(row[0].text()).or_default().push(member);
        }
        Ok(Self(known))
    }

    fn member(&self, key: &NodeKey) -> Option<&Member> {
        self.0.get(&key.name)?.iter().find(|member| clusters_agree(&member.cluster, &key.cluster))
    }

    pub fn group(&self, cluster: &str, node: &str) -> Option<GroupId> {
        self.member(&NodeKey::new(cluster, node)).map(|member| member.group)
    }

    fn is_up_to_date(&self, nodes: &NodeList) -> bool {
        nodes.0.iter().all(|(key, uuid)| self.member(key).is_some_and(|member| member.updated(key, uuid) == *member))
    }

    /// Gives each new node a group. No other transaction may do this at the same time.
    pub fn assign(database: &mut dyn Database, nodes: &NodeList) -> Result<Self, StoreError> {
        let mut known = Self::read(database, nodes)?;
        let rows = database.query("SELECT coalesce(max(group_id), 0) FROM gputhrift_nodes", &[])?;
        let mut highest = rows[0][0].integer()?;
        let mut latest: BTreeMap<&str, (GroupId, i64)> = BTreeMap::new();
        let mut changed: BTreeSet<(&str, usize)> = BTreeSet::new();
        for (key, uuid) in &nodes.0 {
            let members = known.0.entry(key.name.clone()).or_default();
            if let Some(arrival) = members.iter().position(|member| clusters_agree(&member.cluster, &key.cluster)) {
                let updated = members[arrival].updated(key, uuid);
                if updated != members[arrival] {
                    members[arrival] = updated;
                    changed.insert((&key.name, arrival));
                }
                continue;
            }
            let (mut group, mut size) = match latest.get(key.cluster.as_str()) {
                Some(&filling) => filling,
                None => latest_group(database, &key.cluster)?,
            };
            if size >= NODES_PER_GROUP {
                highest += 1;
                (group, size) = (highest, 0);
            }
            latest.insert(&key.cluster, (group, size + 1));
            changed.insert((&key.name, members.len()));
            members.push(Member { cluster: key.cluster.clone(), group, uuid: uuid.clone() });
        }
        let row = |(name, arrival): (&str, usize)| -> Row {
            let Member { cluster, group, uuid } = &known.0[name][arrival];
            vec![name.into(), (arrival as i64).into(), cluster.as_str().into(), (*group).into(), uuid.as_str().into()]
        };
        let or_update = "ON CONFLICT (name, arrival) DO UPDATE SET cluster = excluded.cluster, uuid = excluded.uuid";
        insert_rows(database, "gputhrift_nodes", changed.into_iter().map(row).collect(), or_update)?;
        Ok(known)
    }
}

impl Member {
    /// A node keeps the first cluster that is named for it, so that another cluster's node of that name is told apart.
    fn updated(&self, key: &NodeKey, uuid: &str) -> Self {
        let cluster = if self.cluster.is_empty() { &key.cluster } else { &self.cluster };
        let uuid = if uuid.is_empty() { &self.uuid } else { uuid };
        Self { cluster: cluster.clone(), group: self.group, uuid: uuid.to_owned() }
    }
}

/// The cluster's latest group, and how many nodes it has. A cluster without a group counts as having a full one. As
/// everywhere, a missing name agrees with any cluster.
fn latest_group(database: &mut dyn Database, cluster: &str) -> Result<(GroupId, i64), StoreError> {
    let statement = "SELECT group_id, count(*) FROM gputhrift_nodes
        WHERE group_id = (SELECT max(group_id) FROM gputhrift_nodes WHERE cluster IN ($1, '') OR $1 = '')
        GROUP BY group_id";
    match database.query(statement, &[cluster.into()])?.first() {
        Some(row) => Ok((row[0].integer()?, row[1].integer()?)),
        None => Ok((COMMON_GROUP, NODES_PER_GROUP)),
    }
}

impl Store {
    /// This has its own short transaction, so that other writers do not wait while a day is written.
    pub(crate) fn assign_groups(&mut self, nodes: &NodeList) -> Result<NodeGroups, StoreError> {
        let known = self.read(|database| NodeGroups::read(database, nodes))?;
        if known.is_up_to_date(nodes) {
            return Ok(known);
        }
        self.write_locking("nodes", |database| NodeGroups::assign(database, nodes))
    }

    /// Returns the group of each of these nodes. New nodes are given one.
    pub fn groups_of(&mut self, cluster: &str, nodes: &[&str]) -> Result<Vec<GroupId>, StoreError> {
        let mut list = NodeList::default();
        for node in nodes {
            list.add(cluster, node);
        }
        let groups = self.assign_groups(&list)?;
        Ok(nodes.iter().map(|node| groups.group(cluster, node).unwrap_or(COMMON_GROUP)).collect())
    }
}

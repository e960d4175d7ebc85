//! Checks every schema against limits on its size and complexity, before it is compiled.
//!
//! The validator has no limits of its own. Any cost that these limits leave open, such as that of a
//! recursive schema on a deep value, is bounded by the [meter](super::meter) during the check.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    ecma::{Originals, make_strict},
    error::SchemaError,
    graph::{Graph, Role},
    meter::{Rates, copying_steps},
    pattern::{NameCost, PatternPlan},
    upgrade::upgrade_undeclared,
};

/// The memory that one compiled schema may take. The time to compile it is in proportion.
const MAX_BYTES: usize = 16 << 20;
/// The memory that the schemas of all of one client's tools may take together.
const MAX_CLIENT_BYTES: usize = MAX_BYTES;
/// The memory that the schemas of all of one MCP server's tools may take together.
const MAX_SERVER_BYTES: usize = 128 << 20;
/// The deepest nesting of a schema's JSON. None of haltable's parsers produces more.
const MAX_NESTING: usize = 128;
/// The largest that a schema may be with every reference expanded.
const MAX_EXPANDED: ExpandedSize = ExpandedSize { subschemas: 1_000_000, levels: 1_000 };
/// The limit on the subschemas that apply to a single value, through `$ref`, `allOf` and the like.
const MAX_IN_PLACE: ExpandedSize = ExpandedSize { subschemas: 10_000, levels: 64 };

/// The validator's memory for each JSON value in a schema.
const VALUE_BYTES: usize = 128;
/// The validator's memory for each subschema.
const SUBSCHEMA_BYTES: usize = 512;
/// The validator's memory for each use of a subschema in place.
const USE_BYTES: usize = 16;

const TOO_LARGE: SchemaError = SchemaError::TooLarge { max_bytes: MAX_BYTES };

/// A limit on the total memory of the schemas from one source, because small schemas add up.
#[derive(Debug)]
pub struct SchemaBudget {
    limit: usize,
    used: usize,
    /// The size of the schemas that were refused. It is limited too, as analysing them takes time.
    wasted: usize,
}

impl SchemaBudget {
    /// The budget for the tools that a client declares for one session.
    pub fn for_client() -> Self {
        Self { limit: MAX_CLIENT_BYTES, used: 0, wasted: 0 }
    }

    /// The budget for the tools of one MCP server.
    pub fn for_server() -> Self {
        Self { limit: MAX_SERVER_BYTES, used: 0, wasted: 0 }
    }

    /// Charges a schema to the budget. Fails if it exceeds the budget or any other limit.
    pub fn take(&mut self, schema: &Value) -> Result<(), SchemaError> {
        let over_budget = SchemaError::OverBudget { max_bytes: self.limit };
        if self.wasted > self.limit {
            return Err(over_budget);
        }

        let mut memory = MemoryEstimate::default();
        let error = match analyse(schema, &mut memory) {
            Ok(_) if self.used + memory.bytes <= self.limit => {
                self.used += memory.bytes;
                return Ok(());
            }
            Ok(_) => over_budget,
            Err(error) => error,
        };
        self.wasted += memory.bytes.min(MAX_BYTES);
        Err(error)
    }
}

/// What [`analyse`] has found out about a schema that is within the limits.
pub(super) struct Analysis {
    /// The schema that is to be compiled, whose patterns are in their strict forms.
    pub strict: Value,
    pub originals: Originals,
    pub subschemas: usize,
    /// The plan for each `pattern` keyword, by its text. Invalid patterns are left out.
    pub patterns: HashMap<String, PatternPlan>,
    pub rates: Rates,
}

/// Checks a schema against the limits, and adds the memory that it would take to `memory`.
///
/// If the schema must be upgraded to be compiled, the analysis is that of the upgraded schema,
/// which is returned with it.
pub(super) fn analyse(
    schema: &Value,
    memory: &mut MemoryEstimate,
) -> Result<(Analysis, Option<Value>), SchemaError> {
    // This comes first, because it bounds the depth to which the other steps recurse.
    let longest_path = memory.charge_json(schema, 0, 0)?;
    let upgraded = upgrade_undeclared(schema);
    let analysis =
        analyse_graph(upgraded.as_ref().unwrap_or(schema).clone(), longest_path, memory)?;
    Ok((analysis, upgraded))
}

fn analyse_graph(
    mut strict: Value,
    longest_path: usize,
    memory: &mut MemoryEstimate,
) -> Result<Analysis, SchemaError> {
    let originals = make_strict(&mut strict)?;
    let (subschemas, patterns, rates) =
        Graph::with(&strict, MAX_BYTES / SUBSCHEMA_BYTES, |graph| {
            let graph = graph.ok_or(TOO_LARGE)?;
            memory.charge(graph.len() * SUBSCHEMA_BYTES)?;

            let in_place = Expansion::measure_in_place(graph)?;
            memory.charge(in_place.iter().map(|size| size.subschemas * USE_BYTES).sum())?;
            Expansion::check_whole(graph)?;
            // The validator compiles a part again for each way of binding the dynamic anchors.
            memory.charge(memory.bytes.saturating_mul(graph.dynamic_scopes() - 1))?;

            let mut patterns = HashMap::new();
            let mut rates = Rates::default();
            for subschema in graph.schemas() {
                if let Some(text) = subschema["pattern"].as_str()
                    && !patterns.contains_key(text)
                    && let Some(plan) = PatternPlan::new(text, memory)?
                {
                    patterns.insert(text.to_owned(), plan);
                }
                rates.name = rates.name.max(pattern_properties_cost(subschema, memory)?);
                rates.error = rates.error.max(error_copying_steps(subschema));
            }
            rates.error += longest_path / 4;
            rates.descent = in_place.iter().map(|size| size.subschemas / 16).max().unwrap_or(0);
            Ok::<_, SchemaError>((graph.len(), patterns, rates))
        })?;
    Ok(Analysis { strict, originals, subschemas, patterns, rates })
}

/// The cost of matching a field's name against all of a subschema's `patternProperties`.
fn pattern_properties_cost(
    subschema: &Value,
    memory: &mut MemoryEstimate,
) -> Result<NameCost, SchemaError> {
    let mut cost = NameCost::NONE;
    if let Some(patterns) = subschema["patternProperties"].as_object() {
        for text in patterns.keys() {
            if let Some(plan) = PatternPlan::new(text, memory)? {
                cost = cost.plus(plan.name_cost);
            }
        }
    }
    Ok(cost)
}

/// The cost of copying those of a subschema's keywords that its errors quote.
fn error_copying_steps(subschema: &Value) -> usize {
    let quoted = ["enum", "const", "not"].iter().filter_map(|keyword| subschema.get(keyword));
    quoted.map(copying_steps).sum()
}

/// An estimate of the memory that a schema takes once it is compiled.
pub(super) struct MemoryEstimate {
    bytes: usize,
    /// The estimate as of the last charge that was within the limit.
    granted: usize,
    limit: usize,
}

/// Has the limit for one schema.
impl Default for MemoryEstimate {
    fn default() -> Self {
        Self::within(MAX_BYTES)
    }
}

impl MemoryEstimate {
    pub fn within(limit: usize) -> Self {
        Self { bytes: 0, granted: 0, limit }
    }

    pub fn granted(&self) -> usize {
        self.granted
    }

    /// Adds to the estimate, and fails if it then exceeds the limit.
    pub fn charge(&mut self, bytes: usize) -> Result<(), SchemaError> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.limit {
            return Err(TOO_LARGE);
        }
        self.granted = self.bytes;
        Ok(())
    }

    /// Charges for a JSON value and all of its parts, and returns the length of the longest path.
    ///
    /// Paths count because the validator stores each part's path, together with its base URI.
    fn charge_json(
        &mut self,
        value: &Value,
        path_len: usize,
        nesting: usize,
    ) -> Result<usize, SchemaError> {
        if nesting > MAX_NESTING {
            return Err(SchemaError::TooDeep { max_depth: MAX_NESTING });
        }

        let string_len = |value: &Value| value.as_str().map_or(0, str::len);
        self.charge(VALUE_BYTES + path_len + string_len(value))?;

        let path_len = path_len + string_len(&value["$id"]) + string_len(&value["id"]);
        let mut longest = path_len;
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    let field_path_len = path_len + 1 + key.len();
                    longest = longest.max(self.charge_json(field, field_path_len, nesting + 1)?);
                }
            }
            Value::Array(items) => {
                for item in items {
                    // An index counts as a slash and one digit.
                    longest = longest.max(self.charge_json(item, path_len + 2, nesting + 1)?);
                }
            }
            _ => {}
        }
        Ok(longest)
    }
}

/// The size of a subschema with its references expanded.
#[derive(Clone, Copy)]
struct ExpandedSize {
    subschemas: usize,
    levels: usize,
}

impl ExpandedSize {
    const LEAF: Self = Self { subschemas: 1, levels: 1 };
}

#[derive(Clone, Copy)]
struct Measurement {
    size: ExpandedSize,
    /// Whether the subschema contains a recursive reference.
    is_recursive: bool,
}

#[derive(Clone, Copy)]
enum Visit {
    NotStarted,
    InProgress,
    Done(Measurement),
}

/// Measures how far a schema expands. Each subschema is measured only once, so references that fan
/// out do not make this slow.
struct Expansion<'a> {
    graph: &'a Graph<'a>,
    reach: Reach,
    visits: Vec<Visit>,
}

/// Which edges an [`Expansion`] follows.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Only the subschemas that apply to the same value. A cycle among those would never end.
    InPlace,
    /// The subschemas for the value's parts too. A recursive subschema is expanded only once.
    Whole,
}

impl<'a> Expansion<'a> {
    /// For each node, measures the subschemas that apply to the same value as it does.
    fn measure_in_place(graph: &'a Graph<'a>) -> Result<Vec<ExpandedSize>, SchemaError> {
        let mut expansion = Self::new(graph, Reach::InPlace);
        (0..graph.len()).map(|node| Ok(expansion.measure(node, 1)?.size)).collect()
    }

    /// Checks the expanded size of the whole schema.
    fn check_whole(graph: &'a Graph<'a>) -> Result<(), SchemaError> {
        Self::new(graph, Reach::Whole).measure(Graph::ROOT, 1)?;
        Ok(())
    }

    fn new(graph: &'a Graph<'a>, reach: Reach) -> Self {
        Self { graph, reach, visits: vec![Visit::NotStarted; graph.len()] }
    }

    /// Measures a node that has been reached at `level`. Fails as soon as a limit is exceeded.
    fn measure(&mut self, node: usize, level: usize) -> Result<Measurement, SchemaError> {
        match self.visits[node] {
            Visit::InProgress if self.reach == Reach::InPlace => {
                return Err(SchemaError::EndlessRecursion);
            }
            Visit::InProgress | Visit::Done(Measurement { is_recursive: true, .. }) => {
                return Ok(Measurement { size: ExpandedSize::LEAF, is_recursive: true });
            }
            Visit::Done(measurement) => return Ok(measurement),
            // Checking the level first also bounds the recursion of this function.
            Visit::NotStarted => self.check(ExpandedSize { subschemas: 1, levels: level })?,
        }

        self.visits[node] = Visit::InProgress;
        let mut size = ExpandedSize::LEAF;
        let mut is_recursive = false;
        let graph = self.graph;
        for &(role, next) in graph.edges(node) {
            if role == Role::InPlace || (role == Role::Part && self.reach == Reach::Whole) {
                let child = self.measure(next, level + 1)?;
                size.subschemas += child.size.subschemas * graph.passes(node, role);
                size.levels = size.levels.max(child.size.levels + 1);
                is_recursive |= child.is_recursive;
                self.check(size)?;
            }
        }

        let measurement = Measurement { size, is_recursive };
        self.visits[node] = Visit::Done(measurement);
        Ok(measurement)
    }

    fn check(&self, size: ExpandedSize) -> Result<(), SchemaError> {
        let (max, scope) = match self.reach {
            Reach::InPlace => (MAX_IN_PLACE, " for one value"),
            Reach::Whole => (MAX_EXPANDED, ""),
        };
        let limit = if size.levels > max.levels {
            format!("{} levels{scope}", max.levels)
        } else if size.subschemas > max.subschemas {
            format!("{} subschemas{scope}", max.subschemas)
        } else {
            return Ok(());
        };
        Err(SchemaError::ExpandsTooFar { limit })
    }
}

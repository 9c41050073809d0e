//! Recognizes the joins that an index answers with exactly the rows that a hash join would give.

use datafusion::common::NullEquality;
use datafusion::logical_expr::{AsOfJoin, Expr, Join, JoinType, LogicalPlan};
use refmap_schemas::IndexKind;

use super::indexed::{Adds, IndexedJoin, Keep, table_side};
use super::ordered::{match_asof, match_range};

/// The join as a lookup, or why no index answers it. None if the node is no join.
pub(super) fn match_join(plan: &LogicalPlan) -> Option<Result<IndexedJoin<'_>, String>> {
    match plan {
        LogicalPlan::Join(join) => Some(match_plain_join(join)),
        LogicalPlan::AsOfJoin(AsOfJoin { left, right, on, match_condition, .. }) => {
            let pairs: Vec<_> = on.iter().map(|(left, right)| (left, right)).collect();
            let candidate = IndexedJoin::new(left, right, None, Keep::All, Adds::TableAfter);
            Some(candidate.and_then(|join| join.through_any_index(&pairs, |join| match_asof(join, match_condition))))
        }
        _ => None,
    }
}

fn match_plain_join(join: &Join) -> Result<IndexedJoin<'_>, String> {
    use JoinType::*;
    let look_right = |keep, adds| match_side(join, true, keep, adds);
    let look_left = |keep, adds| match_side(join, false, keep, adds);
    match join.join_type {
        Left => look_right(Keep::All, Adds::TableAfter),
        LeftSemi => look_right(Keep::Matched, Adds::Nothing),
        LeftAnti if join.null_aware => look_right(Keep::UnmatchedAndNotNull, Adds::Nothing),
        LeftAnti => look_right(Keep::Unmatched, Adds::Nothing),
        _ if join.null_aware => Err("its NOT IN can be null as well as true or false".into()),
        LeftMark => look_right(Keep::All, Adds::Mark),
        Right => look_left(Keep::All, Adds::TableBefore),
        RightSemi => look_left(Keep::Matched, Adds::Nothing),
        RightAnti => look_left(Keep::Unmatched, Adds::Nothing),
        RightMark => look_left(Keep::All, Adds::Mark),
        Inner => look_right(Keep::Matched, Adds::TableAfter).or_else(|why| {
            let is_right_a_table = table_side(&join.right).is_some();
            look_left(Keep::Matched, Adds::TableBefore).map_err(|other| if is_right_a_table { why } else { other })
        }),
        Full => Err("a FULL JOIN also needs the table's unmatched rows".into()),
    }
}

fn match_side(join: &Join, is_right: bool, keep: Keep, adds: Adds) -> Result<IndexedJoin<'_>, String> {
    let (probing, looked_up) = if is_right { (&join.left, &join.right) } else { (&join.right, &join.left) };
    let candidate = IndexedJoin::new(probing, looked_up, join.filter.as_ref(), keep, adds)?;
    if join.null_equality != NullEquality::NullEqualsNothing {
        return Err("it matches null with null, and an index holds no null keys".into());
    }
    let pairs: Vec<(&Expr, &Expr)> =
        join.on.iter().map(|(left, right)| if is_right { (left, right) } else { (right, left) }).collect();
    candidate.through_any_index(&pairs, |join| {
        let (table, kind) = (join.side.table.clone(), join.side.table.definition().map(|index| index.kind()));
        match kind {
            Some(IndexKind::Equality) => {}
            Some(IndexKind::Range) => match_range(join)?,
            Some(IndexKind::AsOf) => {
                return Err(format!("`{}` has an as-of index, which ASOF JOIN uses", table.name()));
            }
            _ => {
                return Err(format!(
                    "only `lookup('{}', ...)` uses its {} index",
                    table.address(),
                    table.index_method()
                ));
            }
        }
        let is_unconditional = join.conditions.is_empty() && join.side.conditions.is_empty();
        if table.has_many() && !is_unconditional && !(keep == Keep::Matched && adds != Adds::Nothing) {
            return Err(format!("`{}` has many rows a key, and only an inner join can test each", table.name()));
        }
        let has_null_key = table.key_columns().iter().any(|&column| table.stored().column(column).null_count() > 0);
        let is_plain = !has_null_key && table.num_rows() > 0 && join.key.len() == 1 && is_unconditional;
        if keep == Keep::UnmatchedAndNotNull && !(is_plain && kind == Some(IndexKind::Equality)) {
            return Err("NOT IN depends on whether its subquery is empty or has a null; NOT EXISTS does not".into());
        }
        Ok(())
    })
}

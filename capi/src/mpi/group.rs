//! Groups.

use amlink_mpi::Relation;

use crate::mpi::prelude::*;

pub struct GroupObject {
    inner: amlink_mpi::Group,
    /// The session that it comes from, or the null one.
    pub session: Session,
}
handle!(Group(GroupObject), 4, GROUP_NULL, Group, "group");

impl std::ops::Deref for GroupObject {
    type Target = amlink_mpi::Group;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

pub fn predefine(empty: amlink_mpi::Group) {
    GROUP_EMPTY.predefine(GroupObject { inner: empty, session: SESSION_NULL });
}

impl Group {
    pub fn give(inner: amlink_mpi::Group, session: Session, out: New<Self>) -> Result<()> {
        out.checked()?.put(if inner.size() == 0 {
            GROUP_EMPTY
        } else {
            Self::make(GroupObject { inner, session })
        })
    }

    /// Makes a group from this one.
    fn derive(
        self,
        out: New<Self>,
        make: impl FnOnce(&amlink_mpi::Group) -> Result<amlink_mpi::Group>,
    ) -> Result<()> {
        let object = self.get()?;
        Self::give(make(&object)?, object.session, out)
    }
}

pub fn relation(relation: Relation) -> Int {
    [IDENT, CONGRUENT, SIMILAR, UNEQUAL][relation as usize]
}

fn listed(n: Int, ranks: In<Int>) -> Result<impl Iterator<Item = usize>> {
    Ok(ranks.slice(n.natural(ErrorClass::Arg)?)?.iter().map(|&rank| rank as usize))
}

fn ranged(n: Int, ranges: Out<[Int; 3]>) -> Result<impl Iterator<Item = usize>> {
    let ranges = ranges.to_vec(n.natural(ErrorClass::Arg)?)?.into_iter().map(|range| range.map(i64::from));
    if let Some([first, last, stride]) =
        ranges.clone().find(|[first, last, stride]| *stride == 0 || (last - first) * stride < 0)
    {
        return Err(ErrorClass::Arg
            .because(format_args!("steps of {stride} do not lead from {first} to {last}"))
            .into());
    }
    Ok(ranges.flat_map(|[first, last, stride]| {
        (0..=(last - first) / stride).map(move |step| (first + step * stride) as usize)
    }))
}

functions! {
    fn Group_size(group: Group, size: Out<Int>) { size.put_number(group.get()?.size()) }
    fn Group_rank(group: Group, rank: Out<Int>) { rank.put_number(group.get()?.rank()) }
    fn Group_translate_ranks(group1: Group, n: Int, ranks1: In<Int>, group2: Group, ranks2: Out<Int>) {
        let (places, ranks): (Vec<usize>, Vec<usize>) = listed(n, ranks1)?.enumerate().filter(|&(_, rank)| rank as Int != PROC_NULL).unzip();
        let translated = group1.get()?.translate_ranks(&ranks, &**group2.get()?)?;
        ranks2.fill(n as usize, std::iter::repeat(PROC_NULL))?;
        places.into_iter().zip(translated).try_for_each(|(place, rank)| ranks2.at(place).put_number(rank))
    }
    fn Group_compare(group1: Group, group2: Group, result: Out<Int>) {
        result.put(relation(group1.get()?.compare(&**group2.get()?)))
    }
    fn Group_union(group1: Group, group2: Group, newgroup: New<Group>) {
        let (first, second) = (group1.get()?, group2.get()?);
        Group::give(first.union(&second), if first.size() == 0 { second.session } else { first.session }, newgroup)
    }
    fn Group_intersection(group1: Group, group2: Group, newgroup: New<Group>) {
        group1.derive(newgroup, |group| Ok(group.intersection(&**group2.get()?)))
    }
    fn Group_difference(group1: Group, group2: Group, newgroup: New<Group>) {
        group1.derive(newgroup, |group| Ok(group.difference(&**group2.get()?)))
    }
    fn Group_incl(group: Group, n: Int, ranks: In<Int>, newgroup: New<Group>) {
        group.derive(newgroup, |group| Ok(group.include(listed(n, ranks)?)?))
    }
    fn Group_excl(group: Group, n: Int, ranks: In<Int>, newgroup: New<Group>) {
        group.derive(newgroup, |group| Ok(group.exclude(listed(n, ranks)?)?))
    }
    fn Group_range_incl(group: Group, n: Int, ranges: Out<[Int; 3]>, newgroup: New<Group>) {
        group.derive(newgroup, |group| Ok(group.include(ranged(n, ranges)?)?))
    }
    fn Group_range_excl(group: Group, n: Int, ranges: Out<[Int; 3]>, newgroup: New<Group>) {
        group.derive(newgroup, |group| Ok(group.exclude(ranged(n, ranges)?)?))
    }
    fn Group_free(group: Out<Group>) {
        group.read()?.get()?;
        group.read()?.release();
        group.put(GROUP_NULL)
    }
}

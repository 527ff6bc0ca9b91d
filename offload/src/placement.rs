//! Which cores each rank and co-processor gets. A pure function of the request and the masks.

/// Where co-processors may go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CoprocessorCores {
    /// On spare cores if there are any, and otherwise beside their ranks.
    #[default]
    Chosen,
    /// On these, in turn.
    Listed(Vec<usize>),
    /// Wherever the kernel likes.
    Unpinned,
}

/// What a job asks of one host.
#[derive(Clone, Debug)]
pub struct Request {
    /// Each rank's affinity mask, with near cores next to each other. Ranks with equal masks share it out.
    pub masks: Vec<Vec<usize>>,
    /// How many cores' worth of time the job may use.
    pub quota: usize,
    /// `None` gives a fair share, or the whole mask if a launcher gave the rank one of its own.
    pub cores_per_rank: Option<usize>,
    /// `None` if there are no co-processors.
    pub coprocessors: Option<CoprocessorCores>,
}

/// Where one rank's threads run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    /// The rank's cores.
    pub cores: Vec<usize>,
    /// Its co-processor's core, if it has a pinned one.
    pub coprocessor: Option<usize>,
    /// No other rank, nor another's co-processor, competes for the rank's cores or its CPU time.
    pub rank_alone: bool,
    /// Nothing competes with the co-processor.
    pub coprocessor_alone: bool,
    /// The co-processor takes no time from any rank, though it may share its core with other co-processors.
    pub coprocessor_on_spare_core: bool,
}

/// Seats every rank.
pub fn place(request: &Request) -> Vec<Seat> {
    let masks = &request.masks;
    let mut seats = vec![Seat::default(); masks.len()];
    for (first, mask) in masks.iter().enumerate().filter(|&(rank, mask)| !masks[..rank].contains(mask)) {
        let group: Vec<usize> = (first..masks.len()).filter(|&rank| masks[rank] == *mask).collect();
        let bound = group.len() == 1 && masks.len() > 1;
        let width = request.cores_per_rank.or(bound.then_some(mask.len()));
        for (&rank, seat) in group.iter().zip(share(request, mask, group.len(), width)) {
            seats[rank] = seat;
        }
    }
    if let Some(CoprocessorCores::Listed(cores)) = &request.coprocessors {
        seats.iter_mut().zip(cores.iter().cycle()).for_each(|(seat, &core)| seat.coprocessor = Some(core));
    }
    let mut users = std::collections::HashMap::<usize, usize>::new();
    for seat in &seats {
        let own = seat.coprocessor.iter().filter(|core| !seat.cores.contains(core));
        seat.cores.iter().chain(own).for_each(|&core| *users.entry(core).or_default() += 1);
    }
    let ranks = seats.len();
    let taken: std::collections::HashSet<usize> = seats.iter().flat_map(|seat| seat.cores.clone()).collect();
    for seat in &mut seats {
        let alone = |core: &usize| users[core] == 1;
        let apart = seat.coprocessor.is_some_and(|core| alone(&core) && !seat.cores.contains(&core));
        seat.rank_alone = seat.cores.iter().all(alone) && ranks <= request.quota;
        seat.coprocessor_alone = apart && 2 * ranks <= request.quota;
        seat.coprocessor_on_spare_core =
            seat.coprocessor.is_some_and(|core| !taken.contains(&core)) && ranks < request.quota;
    }
    seats
}

/// Shares one mask among `ranks`, giving each `width` cores if that is stated.
fn share(request: &Request, mask: &[usize], ranks: usize, width: Option<usize>) -> Vec<Seat> {
    let listed =
        |core: &usize| matches!(&request.coprocessors, Some(CoprocessorCores::Listed(l)) if l.contains(core));
    let unlisted: Vec<usize> = mask.iter().copied().filter(|core| !listed(core)).collect();
    let mask = if unlisted.is_empty() { mask } else { &unlisted };
    let choose = request.coprocessors == Some(CoprocessorCores::Chosen);
    let fair = (mask.len() / ranks).saturating_sub(usize::from(choose));
    let width = width.unwrap_or(fair).clamp(1, mask.len().max(1));
    // With a spare core for each rank, it is the one right after the rank's own.
    let stride = width + usize::from(choose && mask.len() >= ranks * (width + 1));
    let spare = mask.get(ranks * stride..).unwrap_or_default();
    let seat = |index: usize| {
        let mut own = mask.iter().copied().cycle().skip(index * stride % mask.len().max(1));
        let cores: Vec<usize> = own.by_ref().take(width).collect();
        let coprocessor = match (stride > width, spare.len()) {
            _ if !choose => None,
            (true, _) => own.next(),
            (false, 0) => cores.last().copied(),
            (false, spares) => Some(spare[index * spares / ranks]),
        };
        Seat { cores, coprocessor, ..Seat::default() }
    };
    (0..ranks).map(seat).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(cores: usize, ranks: usize) -> Request {
        let masks = vec![(0..cores).collect(); ranks];
        Request {
            masks,
            quota: usize::MAX,
            cores_per_rank: None,
            coprocessors: Some(CoprocessorCores::Chosen),
        }
    }

    /// Each seat as its cores, then the co-processor's; a star marks a thread that is alone.
    fn seats(request: Request) -> String {
        let star = |alone| if alone { "*" } else { "" };
        let show = |seat: &Seat| {
            let coprocessor = seat.coprocessor.map_or("-".into(), |core| core.to_string());
            format!("{:?}{}{coprocessor}{}", seat.cores, star(seat.rank_alone), star(seat.coprocessor_alone))
        };
        place(&request).iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn coprocessors_get_a_spare_core_then_a_shared_one_then_their_ranks() {
        assert_eq!(seats(request(8, 2)), "[0, 1, 2]*3* [4, 5, 6]*7*");
        assert_eq!(seats(request(6, 4)), "[0]*4 [1]*4 [2]*5 [3]*5");
        assert_eq!(seats(request(2, 2)), "[0]*0 [1]*1");
        assert_eq!(seats(request(2, 3)), "[0]0 [1]*1 [0]0");
    }

    #[test]
    fn a_core_is_spare_if_no_rank_has_it_and_the_quota_leaves_time_for_it() {
        let spare = |request| place(&request).iter().all(|seat| seat.coprocessor_on_spare_core);
        assert!(spare(request(8, 2)) && spare(request(6, 4)));
        assert!(!spare(request(2, 2)) && !spare(Request { quota: 2, ..request(4, 2) }));
    }

    #[test]
    fn without_offload_ranks_get_every_core() {
        assert_eq!(seats(Request { coprocessors: None, ..request(4, 2) }), "[0, 1]*- [2, 3]*-");
    }

    #[test]
    fn a_stated_width_is_kept_even_if_it_leaves_no_spare() {
        assert_eq!(seats(Request { cores_per_rank: Some(2), ..request(4, 2) }), "[0, 1]*1 [2, 3]*3");
        assert_eq!(seats(Request { cores_per_rank: Some(2), ..request(2, 2) }), "[0, 1]1 [0, 1]1");
    }

    #[test]
    fn ranks_keep_off_listed_cores() {
        let coprocessors = Some(CoprocessorCores::Listed(vec![0]));
        assert_eq!(seats(Request { coprocessors, ..request(3, 2) }), "[1]*0 [2]*0");
    }

    #[test]
    fn a_launchers_binding_stays_whole() {
        let masks = vec![vec![4, 5], vec![6, 7]];
        assert_eq!(seats(Request { masks, ..request(4, 2) }), "[4, 5]*5 [6, 7]*7");
    }

    #[test]
    fn under_a_small_quota_nobody_is_alone() {
        assert_eq!(seats(Request { quota: 1, ..request(4, 2) }), "[0]1 [2]3");
        assert_eq!(seats(Request { quota: 2, ..request(4, 2) }), "[0]*1 [2]*3");
    }
}

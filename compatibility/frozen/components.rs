//! Connected components: a local search, and then hooking and pointer jumping across ranks.

use clap::Parser;
use splitc_rt::{AtomicOp, Layout, Max, Result, SplitC, Spread, Sum};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Labels each vertex with the least in its component, and checks that against a sequential run.
#[derive(Parser)]
struct Args {
    /// An edge list as SNAP publishes them: two vertex numbers a line, and comments that start with # [default: a random graph]
    file: Option<PathBuf>,
    /// Vertices of the random graph, which has as many edges
    #[arg(long, default_value_t = 300_000, conflicts_with = "file")]
    vertices: usize,
}

/// The edges, with the vertices renumbered from 0 in their order; and the number of vertices.
fn read(path: &Path) -> std::result::Result<(Vec<[usize; 2]>, usize), String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        return Err("it is compressed; run gunzip first".into());
    }
    let (text, mut edges) = (encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n"), Vec::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let data = line.split(['#', '%']).next().unwrap_or_default();
        let mut fields =
            data.split(|c: char| c.is_whitespace() || ",;\"".contains(c)).filter(|field| !field.is_empty());
        match [fields.next(), fields.next()].map(|field| field.map(str::parse::<usize>)) {
            [None, _] => {}
            [Some(Ok(u)), Some(Ok(v))] => edges.push([u, v]), // further fields are weights or times
            _ => {
                return Err(format!(
                    "line {number} is not two vertex numbers: {:?}",
                    line.chars().take(60).collect::<String>()
                ));
            }
        }
    }
    if edges.is_empty() {
        return Err("it has no edges".into());
    }
    let mut names = edges.as_flattened().to_vec();
    names.sort_unstable();
    names.dedup();
    edges.as_flattened_mut().iter_mut().for_each(|v| *v = names.partition_point(|name| name < v));
    Ok((edges, names.len()))
}

/// Union-find: each vertex's least relative.
fn search(vertices: usize, edges: impl Iterator<Item = [usize; 2]>) -> Vec<usize> {
    let mut parents: Vec<usize> = (0..vertices).collect();
    for edge in edges {
        let [u, v] = edge.map(|mut v| {
            while parents[v] != v {
                parents[v] = parents[parents[v]];
                v = parents[v];
            }
            v
        });
        parents[u.max(v)] = u.min(v);
    }
    (0..vertices).for_each(|v| parents[v] = parents[parents[v]]);
    parents
}

fn components(sc: &SplitC, vertices: usize, edges: &[[usize; 2]]) -> Result<Spread<usize>> {
    let labels = sc.spread::<usize>(vertices, Layout::Blocked)?;
    let (is_mine, first) = (|v| labels.at(v).rank() == sc.id(), labels.mine().next().unwrap_or(0));
    let (inner, mut crossing): (Vec<_>, Vec<_>) =
        edges.iter().filter(|edge| is_mine(edge[0])).partition(|edge| is_mine(edge[1]));
    let local =
        search(labels.mine().len(), inner.into_iter().map(|edge: [usize; 2]| edge.map(|v| v - first)));
    sc.with_local(labels, |part| {
        part.iter_mut().zip(local).for_each(|(label, least)| *label = first + least)
    })?;

    loop {
        // Every vertex points at its root. An edge between two trees hooks the greater root onto the lesser.
        let roots = sc.read_indexed(labels, crossing.as_flattened())?;
        crossing = roots.as_chunks().0.iter().filter(|[u, v]| u != v).copied().collect();
        if sc.reduce_to_all(crossing.len(), Sum)? == 0 {
            return Ok(labels);
        }
        crossing.iter().try_for_each(|&[u, v]| sc.update(labels.at(u.max(v)), AtomicOp::Min, u.min(v)))?;
        sc.sync()?;
        sc.barrier()?;
        loop {
            let parents = sc.local(labels).to_vec()?;
            let grandparents = sc.read_indexed(labels, &parents)?;
            if sc.reduce_to_all(u8::from(parents != grandparents), Max)? == 0 {
                break;
            }
            sc.with_local(labels, |part| part.copy_from_slice(&grandparents))?;
        }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let random = |i: usize| (i.pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24) % args.vertices;
    let (edges, vertices) = match &args.file {
        None => ((0..args.vertices).map(|i| [random(2 * i), random(2 * i + 1)]).collect(), args.vertices),
        Some(path) => read(path).unwrap_or_else(|error| {
            eprintln!("cannot read {}: {error}", path.display());
            std::process::exit(2)
        }),
    };
    let expected = search(vertices, edges.iter().copied());
    splitc_rt::run(|sc| {
        let start = Instant::now();
        let labels = components(sc, vertices, &edges)?;
        let rate = edges.len() as f64 / start.elapsed().as_secs_f64();
        sc.with_local(labels, |part| {
            assert!(labels.mine().zip(part).all(|(v, label)| *label == expected[v]), "a wrong label")
        })?;
        if sc.id() == 0 {
            let count = (0..vertices).filter(|&v| expected[v] == v).count();
            println!("{count} components of {vertices} vertices and {} edges, verified", edges.len());
            eprintln!("{:.1} million edges a second on {} ranks", rate / 1e6, sc.ranks());
        }
        Ok(())
    })
    .map(drop)
}

#[cfg(test)]
mod tests {
    fn read(name: &str, bytes: &[u8]) -> Result<(Vec<[usize; 2]>, usize), String> {
        let path = std::env::temp_dir().join(format!("components-{}-{name}", std::process::id()));
        std::fs::write(&path, bytes).unwrap();
        (super::read(&path), std::fs::remove_file(&path).unwrap()).0
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}7 90\n90 4000000000".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            b"# From\tTo\n7\t90\n90\t4000000000\n",
            &b"\xef\xbb\xbf7,90,1\r\n\r\n 90 4000000000 # caf\xe9"[..],
            &utf16,
        ] {
            assert_eq!(read("good", bytes), Ok((vec![[0, 1], [1, 2]], 3)));
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        assert_eq!(
            read("bad", b"# x\r\n1 2\r\n3\r\n"),
            Err("line 3 is not two vertex numbers: \"3\"".into())
        );
    }
}

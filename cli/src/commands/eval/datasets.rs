//! `reins eval import | add | export | datasets`

use std::path::{Path, PathBuf};

use anyhow::Result;
use reins_proto::v1::*;

use super::connect;
use super::upload::{store_file, store_runs};
use crate::client::{Context, pages};
use crate::dataset::{self, ReadOptions};
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct ImportArgs {
    /// JSON Lines, JSON, YAML or CSV; `-` is standard input
    file: PathBuf,
    /// The dataset's name [default: the file's, without its extension]
    #[arg(long)]
    name: Option<String>,
    /// Keep the dataset's present cases, and add these
    #[arg(long)]
    append: bool,
    /// Print the cases as they were read, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    read: ReadOptions,
}

#[derive(clap::Args)]
pub struct AddArgs {
    /// The ids of finished runs
    #[arg(required = true)]
    runs: Vec<String>,
    /// The dataset, which is created if there is none
    #[arg(long, value_name = "NAME")]
    dataset: String,
}

#[derive(clap::Args)]
pub struct ListArgs {
    name: Option<String>,
    /// Delete every version of that dataset
    #[arg(long, requires = "name")]
    delete: bool,
}

pub async fn import(args: ImportArgs, cx: &Context) -> Result<()> {
    let file = dataset::read(&args.file, &args.read)?;
    if args.dry_run {
        return print_cases(file.cases.into_iter().map(|(_, case)| case).collect(), cx);
    }
    let name = args.name.unwrap_or_else(|| name_of(&args.file));
    print_stored(&store_file(&mut connect(cx).await?, file, name, args.append).await?, cx)
}

pub async fn add(AddArgs { runs, dataset }: AddArgs, cx: &Context) -> Result<()> {
    print_stored(&store_runs(&mut connect(cx).await?, &runs, dataset, true).await?, cx)
}

pub async fn export(reference: &str, cx: &Context) -> Result<()> {
    let (mut client, (dataset, version)) = (connect(cx).await?, split_version(reference));
    let cases = pages(usize::MAX, async |page_token| {
        let request =
            ListCasesRequest { dataset: dataset.into(), version, page_size: 1000, page_token };
        let page = client.list_cases(request).await?.into_inner();
        Ok((page.cases, page.next_page_token))
    });
    print_cases(cases.await?, cx)
}

pub async fn list(ListArgs { name, delete }: ListArgs, cx: &Context) -> Result<()> {
    let (mut client, name) = (connect(cx).await?, name.unwrap_or_default());
    if delete {
        let deleted = client.delete_dataset(DeleteDatasetRequest { name: name.clone() }).await?;
        if cx.json {
            return output::json(deleted.get_ref());
        }
        outln!("Dataset {name} is deleted");
        return Ok(());
    }
    let datasets = pages(usize::MAX, async |page_token| {
        let request = ListDatasetsRequest { name: name.clone(), page_size: 1000, page_token };
        let page = client.list_datasets(request).await?.into_inner();
        Ok((page.datasets, page.next_page_token))
    });
    let datasets = datasets.await?;
    if cx.json {
        return output::json(&ListDatasetsResponse { datasets, ..Default::default() });
    }
    let mut table = Table::new(["NAME", "VERSION", "CASES", "STORED"]);
    for dataset in &datasets {
        table.row([
            &dataset.name,
            &dataset.version,
            &dataset.cases,
            &output::time(dataset.create_time),
        ]);
    }
    table.print("No datasets. Store one with `reins eval import FILE`.");
    Ok(())
}

fn print_cases(cases: Vec<Case>, cx: &Context) -> Result<()> {
    if cx.json {
        return output::json(&ListCasesResponse { cases, ..Default::default() });
    }
    for case in &cases {
        output::raw((dataset::case::write(case) + "\n").as_bytes());
    }
    Ok(())
}

fn print_stored(stored: &CreateDatasetResponse, cx: &Context) -> Result<()> {
    if cx.json {
        return output::json(stored);
    }
    let Dataset { name, version, cases, .. } = stored.dataset.clone().unwrap_or_default();
    let change = output::enum_word(stored.change());
    outln!("Dataset {name} {change}: version {version}, {}", super::report::count(cases, "case"));
    Ok(())
}

/// The name under which a file is stored.
pub fn name_of(path: &Path) -> String {
    match path.file_stem().unwrap_or_default().to_string_lossy() {
        stem if stem == "-" => "stdin".into(),
        stem => stem.into_owned(),
    }
}

/// `NAME@VERSION` as its parts. Zero is the current version.
pub fn split_version(reference: &str) -> (&str, i64) {
    let split = reference.rsplit_once('@');
    split.and_then(|(name, version)| Some((name, version.parse().ok()?))).unwrap_or((reference, 0))
}

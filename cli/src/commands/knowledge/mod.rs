//! `reins knowledge`

mod add;
mod convert;
mod files;

use anyhow::Result;
use reins_proto::v1::knowledge_service_client::KnowledgeServiceClient;
use reins_proto::v1::{
    DeleteCollectionRequest, DeleteCollectionResponse, DeleteDocumentsRequest, Document,
    ListCollectionsRequest, ListDocumentsRequest, ListDocumentsResponse, Passage,
    SearchKnowledgeRequest,
};
use tonic::Status;

use crate::client::{Connection, Context, pages};
use crate::output::{self, Style, Table};

type Client = KnowledgeServiceClient<Connection>;

/// The most documents that a request may name.
const BATCH: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add files and folders to a collection, or update those that have changed
    Add(add::Args),
    /// Find passages, the best first
    Search {
        /// The collection
        name: String,
        query: String,
        /// The most to list, up to 100
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(i32).range(1..=100))]
        limit: i32,
    },
    /// List the collections, or the documents of one
    List {
        /// The collection
        name: Option<String>,
    },
    /// Delete some documents, or a whole collection
    Delete {
        /// The collection
        name: String,
        /// The documents, as `reins knowledge list NAME` names them [default: the whole collection]
        documents: Vec<String>,
    },
    /// What `add` runs to read one file
    #[command(hide = true)]
    Convert { format: convert::Format },
}

impl Args {
    pub fn takes_user(&self) -> bool {
        matches!(self.action, Action::Search { .. } | Action::List { name: None })
    }
}

pub async fn run(Args { action }: Args, cx: &Context) -> Result<()> {
    let client = async || cx.connect().await.map(Client::new);
    match action {
        Action::Add(args) => add::run(args, client().await?, cx).await,
        Action::Search { name, query, limit } => {
            let request = SearchKnowledgeRequest {
                collection: name,
                query,
                limit,
                on_behalf_of: cx.on_behalf_of(),
            };
            search(client().await?, request, cx).await
        }
        Action::List { name: None } => list_collections(client().await?, cx).await,
        Action::List { name: Some(name) } => list_documents(&client().await?, &name, cx).await,
        Action::Delete { name, documents } => {
            let mut client = client().await?;
            if documents.is_empty() {
                client.delete_collection(DeleteCollectionRequest { name: name.clone() }).await?;
            }
            delete_documents(&client, &name, &documents).await?;
            if cx.json {
                return output::json(&DeleteCollectionResponse {});
            }
            outln!("Deleted {}", if documents.is_empty() { name } else { documents.join(", ") });
            Ok(())
        }
        Action::Convert { format } => convert::as_child(format),
    }
}

/// Where a passage is from, on one line.
pub fn citation(passage: &Passage) -> String {
    let place = [std::slice::from_ref(&passage.document), &passage.headings].concat().join(" › ");
    let page = if passage.page > 0 { format!(", page {}", passage.page) } else { String::new() };
    output::line(&format!("{} {place}{page}", passage.id), 300)
}

async fn search(mut client: Client, request: SearchKnowledgeRequest, cx: &Context) -> Result<()> {
    let response = client.search_knowledge(request).await?.into_inner();
    output::warn(&response.warnings);
    if cx.json {
        return output::json(&response);
    }
    if response.passages.is_empty() {
        output::note(Style::Faint, "No passage matches.");
    }
    for passage in &response.passages {
        output::print(Style::Faint, &format!("{}\n", citation(passage)));
        output::print(Style::Plain, &format!("{}\n\n", passage.text));
    }
    Ok(())
}

async fn list_collections(mut client: Client, cx: &Context) -> Result<()> {
    let request = ListCollectionsRequest { on_behalf_of: cx.on_behalf_of() };
    let response = client.list_collections(request).await?.into_inner();
    if cx.json {
        return output::json(&response);
    }
    let mut table = Table::new(["NAME", "DOCUMENTS", "PASSAGES", "READERS", "TRUSTED", "UPDATED"]);
    for it in &response.collections {
        let readers = if it.roles.is_empty() { "everyone".into() } else { it.roles.join(", ") };
        let trusted = if it.trusted { "yes" } else { "no" };
        table.row([
            &it.name,
            &it.documents,
            &it.passages,
            &readers,
            &trusted,
            &output::time(it.update_time),
        ]);
    }
    table.print("No collections. Add one with `reins knowledge add NAME PATH`.");
    Ok(())
}

async fn list_documents(client: &Client, collection: &str, cx: &Context) -> Result<()> {
    let documents = documents(client, collection).await?;
    if cx.json {
        return output::json(&ListDocumentsResponse { documents, ..Default::default() });
    }
    let mut table = Table::new(["PASSAGES", "UPDATED", "NAME"]);
    documents
        .iter()
        .for_each(|it| table.row([&it.passages, &output::time(it.update_time), &it.name]));
    table.print("The collection has no documents.");
    Ok(())
}

async fn documents(client: &Client, collection: &str) -> Result<Vec<Document>, Status> {
    pages(usize::MAX, async |page_token| {
        let request =
            ListDocumentsRequest { collection: collection.into(), page_size: 500, page_token };
        let page = client.clone().list_documents(request).await?.into_inner();
        Ok((page.documents, page.next_page_token))
    })
    .await
}

async fn delete_documents(
    client: &Client,
    collection: &str,
    names: &[String],
) -> Result<(), Status> {
    for names in names.chunks(BATCH) {
        let request = DeleteDocumentsRequest { collection: collection.into(), names: names.into() };
        client.clone().delete_documents(request).await?;
    }
    Ok(())
}

//! What both adapters must do. The server's half needs `QDRANT_URL`, and perhaps `QDRANT_API_KEY`.

use std::env;
use std::path::Path;

use uuid::Uuid;

use super::{Collection, QdrantArgs, VectorStore, store};

/// Each call gives a new handle on the same storage, as a restart would.
type Connect<'a> = &'a dyn Fn() -> Box<dyn VectorStore>;

fn connect(url: Option<String>, prefix: Uuid, folder: &Path) -> Box<dyn VectorStore> {
    reins_mesh::tls::install_provider();
    let args = QdrantArgs {
        qdrant_url: url,
        qdrant_api_key: env::var("QDRANT_API_KEY").ok(),
        qdrant_prefix: format!("test-{prefix}"),
        qdrant_shards: 2,
        qdrant_replication: 1,
    };
    store(args, folder.to_owned()).unwrap()
}

macro_rules! contract {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            async fn check(url: Option<String>) {
                let (folder, prefix) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
                let connect = || connect(url.clone(), prefix, folder.path());
                super::$name(&connect).await;
                connect().remove("c").await.unwrap();
            }

            #[tokio::test]
            async fn embedded() {
                check(None).await;
            }

            #[tokio::test]
            #[cfg_attr(not(qdrant_server), ignore = "needs a Qdrant server at QDRANT_URL")]
            async fn qdrant_server() {
                check(Some(env::var("QDRANT_URL").expect("QDRANT_URL is set"))).await;
            }
        }
    )*};
}

contract!(
    a_write_is_found_at_once_the_nearest_first,
    a_search_stays_within_its_tenant_and_partitions,
    writes_and_deletes_can_be_repeated,
    changes_outlast_the_process,
    writes_go_on_after_most_points_are_deleted,
    a_collection_made_anew_is_empty_and_has_another_identity,
    a_vector_of_the_wrong_size_is_an_error,
);

fn point(number: u128, vector: [f32; 2]) -> (Uuid, Vec<f32>) {
    (Uuid::from_u128(number), vector.to_vec())
}

async fn found(collection: &dyn Collection, tenant: &str, partitions: &[&str]) -> Vec<u128> {
    let partitions = partitions.iter().map(|&partition| partition.into()).collect();
    let nearest = collection.nearest(tenant, partitions, vec![1.0, 0.0], 10).await.unwrap();
    nearest.iter().map(|(id, _)| id.as_u128()).collect()
}

async fn a_write_is_found_at_once_the_nearest_first(connect: Connect<'_>) {
    let collection = connect().create("c", 2).await.unwrap();
    let points = vec![point(1, [0.0, 1.0]), point(2, [1.0, 0.0]), point(3, [0.6, 0.8])];
    collection.upsert("t", "s", points).await.unwrap();
    let nearest = collection.nearest("t", vec!["s".into()], vec![1.0, 0.0], 2).await.unwrap();
    let percent = nearest.iter().map(|(id, cosine)| (id.as_u128(), (cosine * 100.0).round()));
    assert_eq!(percent.collect::<Vec<_>>(), [(2, 100.0), (3, 60.0)]);
}

async fn a_search_stays_within_its_tenant_and_partitions(connect: Connect<'_>) {
    let collection = connect().create("c", 2).await.unwrap();
    collection.upsert("甲 公司", "own", vec![point(1, [1.0, 0.0])]).await.unwrap();
    collection.upsert("甲 公司", "shared", vec![point(2, [0.6, 0.8])]).await.unwrap();
    collection.upsert("甲 公司", "other", vec![point(3, [1.0, 0.0])]).await.unwrap();
    collection.upsert("甲", "own", vec![point(4, [1.0, 0.0])]).await.unwrap();
    assert_eq!(found(&*collection, "甲 公司", &["own", "shared"]).await, [1, 2]);
    assert_eq!(found(&*collection, "甲", &["own", "shared"]).await, [4]);
    assert!(found(&*collection, "乙", &["own"]).await.is_empty());
}

async fn writes_and_deletes_can_be_repeated(connect: Connect<'_>) {
    let collection = connect().create("c", 2).await.unwrap();
    for _ in 0..2 {
        collection
            .upsert("t", "s", vec![point(1, [1.0, 0.0]), point(2, [0.0, 1.0])])
            .await
            .unwrap();
    }
    assert_eq!(found(&*collection, "t", &["s"]).await, [1, 2]);
    for _ in 0..2 {
        collection.delete(vec![Uuid::from_u128(1), Uuid::from_u128(9)]).await.unwrap();
    }
    collection.optimize().await.unwrap();
    assert_eq!(found(&*collection, "t", &["s"]).await, [2]);
}

async fn changes_outlast_the_process(connect: Connect<'_>) {
    // Enough to fill several files of the embedded log.
    let vector = |x: f32| [vec![x], vec![0.01; 1023]].concat();
    let first = connect().create("c", 1024).await.unwrap();
    for batch in 0..10 {
        let points = (0..100).map(|n| (Uuid::from_u128(batch * 100 + n), vector(0.1)));
        first.upsert("t", "s", points.collect()).await.unwrap();
    }
    first.delete(vec![Uuid::from_u128(998)]).await.unwrap();
    let identity = first.identity().to_owned();
    drop(first);

    let second = connect().open("c").await.unwrap().unwrap();
    assert_eq!(second.identity(), identity);
    second.upsert("t", "s", vec![(Uuid::from_u128(999), vector(0.9))]).await.unwrap();
    let nearest = second.nearest("t", vec!["s".into()], vector(1.0), 2000).await.unwrap();
    assert_eq!((nearest.len(), nearest[0].0.as_u128()), (999, 999));
}

async fn writes_go_on_after_most_points_are_deleted(connect: Connect<'_>) {
    let collection = connect().create("c", 2).await.unwrap();
    collection.upsert("t", "s", (0..1200).map(|n| point(n, [0.6, 0.8])).collect()).await.unwrap();
    collection.delete((1..1200).map(Uuid::from_u128).collect()).await.unwrap();
    collection.optimize().await.unwrap();
    collection.upsert("t", "s", vec![point(2000, [1.0, 0.0])]).await.unwrap();
    drop(collection);

    let collection = connect().open("c").await.unwrap().unwrap();
    assert_eq!(found(&*collection, "t", &["s"]).await, [2000, 0]);
}

async fn a_collection_made_anew_is_empty_and_has_another_identity(connect: Connect<'_>) {
    let store = connect();
    assert!(store.open("c").await.unwrap().is_none());
    let first = store.create("c", 2).await.unwrap();
    first.upsert("t", "s", vec![point(1, [1.0, 0.0])]).await.unwrap();
    let identity = first.identity().to_owned();
    assert_eq!(store.create("c", 2).await.unwrap().identity(), identity);
    drop(first);

    store.remove("c").await.unwrap();
    assert!(store.open("c").await.unwrap().is_none());
    let second = store.create("c", 2).await.unwrap();
    assert_ne!(second.identity(), identity);
    assert!(found(&*second, "t", &["s"]).await.is_empty());
}

async fn a_vector_of_the_wrong_size_is_an_error(connect: Connect<'_>) {
    let collection = connect().create("c", 3).await.unwrap();
    assert!(collection.upsert("t", "s", vec![point(1, [1.0, 0.0])]).await.is_err());
}

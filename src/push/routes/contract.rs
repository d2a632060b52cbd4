//! What every implementation of [`Routes`] must do.

use super::{Route, Routes};
use crate::model::{ConnectionNumber, DeviceKey, ReplicaId, UserKey};

pub async fn check(routes: &dyn Routes, replica: &ReplicaId) {
    routes.renew().await.unwrap();
    let (ann, bo) = (UserKey(1), UserKey(2));
    let route = |device, connection| Route {
        device: DeviceKey(device),
        connection: ConnectionNumber(connection),
        replica: replica.clone(),
    };
    let of_ann = async || {
        let mut found = routes.lookup(&[ann, bo]).await.unwrap();
        assert!(!found.contains_key(&bo));
        found.get_mut(&ann).map(|routes| {
            routes.sort_by_key(|route| route.device);
            routes.clone()
        })
    };
    let (phone, phone_again, laptop) = (route(1, 1), route(1, 2), route(2, 1));

    for route in [&phone, &laptop, &laptop] {
        assert_eq!(routes.publish(ann, route).await.unwrap(), None);
    }
    assert_eq!(of_ann().await, Some(vec![phone.clone(), laptop.clone()]));

    assert_eq!(routes.publish(ann, &phone_again).await.unwrap().as_ref(), Some(&phone));
    assert_eq!(routes.publish(ann, &phone).await.unwrap().as_ref(), Some(&phone_again));
    routes.withdraw(ann, &phone).await.unwrap();
    assert_eq!(
        of_ann().await,
        Some(vec![phone_again.clone(), laptop.clone()]),
        "the older connection must lose"
    );

    for route in [&phone_again, &laptop, &laptop] {
        routes.withdraw(ann, route).await.unwrap();
    }
    assert_eq!(of_ann().await, None);
    assert!(routes.renew().await.unwrap(), "nothing was lost");
}

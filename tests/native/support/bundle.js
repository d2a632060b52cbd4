import { resolve } from "node:path";
import { getDefaultConfig, mergeConfig } from "@react-native/metro-config";
import Metro from "metro";

const HERE = resolve(import.meta.dirname, "..");
const LIBRARY = resolve(HERE, "../../static/sdk");

/** The app as Metro builds it for a release on Android, with React Native's default settings. */
export async function bundle() {
  const config = mergeConfig(getDefaultConfig(HERE), {
    watchFolders: [HERE, LIBRARY],
    resolver: {
      extraNodeModules: { "tidings-client": LIBRARY },
      nodeModulesPaths: [resolve(HERE, "node_modules")],
      useWatchman: false,
    },
    reporter: { update() {} },
    maxWorkers: 1,
  });
  const options = { entry: "app/main.js", platform: "android", dev: false, minify: false };
  return (await Metro.runBuild(config, options)).code;
}

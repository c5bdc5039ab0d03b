plugins {
    id("com.android.application")
    id("org.jetbrains.kotlin.android")
}

// The export that the app runs: ready-small, or the absolute path in -PexportDirectory.
val exportDirectory = providers.gradleProperty("exportDirectory").getOrElse("../../padtf/pretrained/data/ready-small")
val exportAssets = layout.buildDirectory.dir("export-assets").get().asFile
val copyExport by tasks.registering(Sync::class) {
    from(exportDirectory) {
        include("model.tflite", "NOTICES.txt")
        into("main")
    }
    from(exportDirectory) {
        include("golden/**")
        into("androidTest")
    }
    into(exportAssets)
}
tasks.named("preBuild") { dependsOn(copyExport) }

android {
    namespace = "padtf.sample"
    compileSdk = 36
    defaultConfig {
        minSdk = 23
        targetSdk = 36
        testInstrumentationRunner = "androidx.test.runner.AndroidJUnitRunner"
    }
    for (name in listOf("main", "androidTest")) sourceSets.getByName(name).assets.srcDir(exportAssets.resolve(name))
    androidResources { noCompress += "tflite" } // a compressed asset cannot be mapped
}

kotlin { jvmToolchain(17) }

dependencies {
    implementation(project(":padtf"))
    implementation("androidx.activity:activity-ktx:1.10.1")
    for (module in listOf("camera2", "lifecycle", "view")) implementation("androidx.camera:camera-$module:1.5.0")
    // CameraX returns a ListenableFuture. LiteRT brings Guava, beside which CameraX's own copy of that class is empty.
    implementation("com.google.guava:guava:33.4.8-android")
    androidTestImplementation("androidx.test.ext:junit:1.2.1")
    androidTestImplementation("androidx.test:runner:1.6.2")
}

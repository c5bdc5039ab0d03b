package padtf.sample

import android.Manifest
import android.os.Bundle
import android.view.Gravity
import android.view.OrientationEventListener
import android.widget.FrameLayout
import androidx.activity.ComponentActivity
import androidx.activity.result.contract.ActivityResultContracts.RequestPermission
import androidx.camera.core.CameraSelector
import androidx.camera.core.ImageAnalysis
import androidx.camera.core.ImageProxy
import androidx.camera.core.Preview
import androidx.camera.core.UseCase
import androidx.camera.lifecycle.ProcessCameraProvider
import androidx.camera.view.PreviewView
import androidx.core.content.ContextCompat
import java.util.concurrent.Executors
import org.json.JSONObject
import padtf.CameraFrame
import padtf.Padtf
import padtf.Session
import padtf.startSession

/** Runs a head-turn liveness session on the front camera. */
class MainActivity : ComponentActivity() {
    private val worker = Executors.newSingleThreadExecutor() // the only thread that accesses the model
    private val model by lazy { Padtf(assets, "model.tflite") }
    private var session: Session? = null // accessed only by the worker
    private val warning by lazy { JSONObject(model.metadata).opt("warning") as? String }
    private val analysis = ImageAnalysis.Builder().setOutputImageFormat(ImageAnalysis.OUTPUT_IMAGE_FORMAT_RGBA_8888).build()
    // A turn of 180 degrees does not recreate the activity, and most displays never rotate to reverse portrait.
    private val orientationListener by lazy {
        object : OrientationEventListener(this) {
            override fun onOrientationChanged(degrees: Int) {
                if (degrees != ORIENTATION_UNKNOWN) analysis.targetRotation = UseCase.snapToSurfaceRotation(degrees)
            }
        }
    }
    private lateinit var preview: PreviewView
    private lateinit var panel: SessionPanel

    override fun onCreate(savedInstanceState: Bundle?) {
        super.onCreate(savedInstanceState)
        preview = PreviewView(this)
        panel = SessionPanel(this) { worker.execute { session = model.startSession() } }
        setContentView(FrameLayout(this).apply {
            addView(preview)
            val width = FrameLayout.LayoutParams.MATCH_PARENT
            addView(panel, FrameLayout.LayoutParams(width, FrameLayout.LayoutParams.WRAP_CONTENT, Gravity.BOTTOM))
        })
        registerForActivityResult(RequestPermission()) { granted ->
            if (granted) startCamera() else panel.showError("The camera permission is needed.")
        }.launch(Manifest.permission.CAMERA)
    }

    override fun onStart() {
        super.onStart()
        orientationListener.enable()
    }

    override fun onStop() {
        orientationListener.disable()
        worker.execute { session?.expire() } // frames after a pause may show another person
        super.onStop()
    }

    override fun onDestroy() {
        analysis.clearAnalyzer()
        worker.execute { model.close() }
        worker.shutdown()
        super.onDestroy()
    }

    private fun startCamera() {
        val provider = ProcessCameraProvider.getInstance(this)
        provider.addListener({
            val previewUseCase = Preview.Builder().build().also { it.setSurfaceProvider(preview.surfaceProvider) }
            analysis.targetRotation = preview.display.rotation
            analysis.setAnalyzer(worker) { image -> image.use(::analyzeFrame) }
            provider.get().bindToLifecycle(this, CameraSelector.DEFAULT_FRONT_CAMERA, previewUseCase, analysis)
        }, ContextCompat.getMainExecutor(this))
    }

    private fun analyzeFrame(image: ImageProxy) {
        val plane = image.planes[0]
        val frame = CameraFrame(plane.buffer, image.width, image.height, plane.rowStride, image.imageInfo.rotationDegrees)
        val state = session?.update(frame, image.imageInfo.timestamp / 1e9) ?: return // from nanoseconds
        val modelWarning = warning // loaded on the worker
        runOnUiThread { panel.showState(state, modelWarning) }
    }
}
